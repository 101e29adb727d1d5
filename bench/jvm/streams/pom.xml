<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ardea.bench</groupId>
    <artifactId>peers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>streams</artifactId>

  <properties>
    <main.class>ardea.bench.StreamsPeer</main.class>
  </properties>

  <dependencies>
    <dependency>
      <groupId>ardea.bench</groupId>
      <artifactId>common</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>tools.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
      <version>3.3.1</version>
    </dependency>
  </dependencies>
</project>
