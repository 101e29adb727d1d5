<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ardea.bench</groupId>
    <artifactId>peers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>storm</artifactId>

  <properties>
    <main.class>ardea.bench.StormPeer</main.class>
  </properties>

  <dependencies>
    <dependency>
      <groupId>ardea.bench</groupId>
      <artifactId>common</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.storm</groupId>
      <artifactId>storm-server</artifactId>
      <version>2.8.3</version>
    </dependency>
    <dependency>
      <groupId>org.hdrhistogram</groupId>
      <artifactId>HdrHistogram</artifactId>
      <version>2.2.2</version>
    </dependency>
  </dependencies>
</project>
