package ardea.storm;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.PrintWriter;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.net.URLEncoder;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.Objects;
import java.util.jar.JarFile;
import java.util.stream.Collectors;
import org.apache.storm.generated.Nimbus;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** Runs the user's main class for the {@code ardea} command, and stands in for Nimbus. */
public final class Submitter {
  private static Cluster cluster;

  private Submitter() {}

  /** Takes the address of the command's socket, and then the user's arguments. */
  public static void main(String[] arguments) throws Throwable {
    SocketChannel socket = SocketChannel.open(UnixDomainSocketAddress.of(arguments[0]));
    BufferedReader in = new BufferedReader(Channels.newReader(socket, StandardCharsets.UTF_8));
    Map<String, Object> call = Utils.parseJson(in.readLine());
    cluster = new Cluster(call, in, new PrintWriter(Channels.newOutputStream(socket), true));
    Map<String, String> settings = Job.get(call, "settings");
    // Storm's submitter insists on something to upload. The command ships the jar.
    var small = Submitter.class.getProtectionDomain().getCodeSource().getLocation().toURI();
    System.setProperty("storm.jar", Path.of(small).toString());
    System.setProperty(
        "storm.options",
        settings.entrySet().stream()
            .map(it -> URLEncoder.encode(it.toString(), StandardCharsets.UTF_8))
            .collect(Collectors.joining(",")));
    new NimbusClient.LocalOverride(nimbus());
    try {
      String[] own = Arrays.copyOfRange(arguments, 1, arguments.length);
      find(Job.get(call, "jar"), Job.get(call, "class")).invoke(null, (Object) own);
    } catch (InvocationTargetException e) {
      e.getCause().printStackTrace();
      cluster.fail("its main class failed: " + e.getCause());
    }
  }

  /** What answers the calls that are meant for Nimbus. */
  public static Nimbus.Iface nimbus() {
    Class<?>[] face = {Nimbus.Iface.class};
    return (Nimbus.Iface) Proxy.newProxyInstance(face[0].getClassLoader(), face, cluster);
  }

  private static Method find(String jar, String given) {
    String name = given;
    try (JarFile file = new JarFile(jar)) {
      if (file.getEntry("defaults.yaml") != null) {
        throw cluster.fail("it has Storm in it; build it with `storm-client` as `provided`");
      }
      if (name == null && file.getManifest() != null) {
        name = file.getManifest().getMainAttributes().getValue("Main-Class");
      }
      if (name == null) {
        throw cluster.fail("its manifest has no Main-Class; name the class after the jar");
      }
      Method main = Class.forName(name).getMethod("main", String[].class);
      main.setAccessible(true);
      return main;
    } catch (IOException e) {
      throw cluster.fail("it can't be read as a jar: " + e.getMessage());
    } catch (ClassNotFoundException e) {
      throw cluster.fail("it has no class `" + name + "`; give the name with its package");
    } catch (NoSuchMethodException e) {
      throw cluster.fail("`" + name + "` has no public `main(String[])`");
    } catch (LinkageError e) {
      Throwable cause = Objects.requireNonNullElse(e.getCause(), e);
      throw cluster.fail("`" + name + "` can't be loaded: " + cause);
    }
  }
}
