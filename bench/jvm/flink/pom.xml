<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ardea.bench</groupId>
    <artifactId>peers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>flink</artifactId>

  <properties>
    <main.class>ardea.bench.FlinkPeer</main.class>
  </properties>

  <dependencies>
    <dependency>
      <groupId>ardea.bench</groupId>
      <artifactId>common</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-clients</artifactId>
      <version>2.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-streaming-java</artifactId>
      <version>2.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-statebackend-rocksdb</artifactId>
      <version>2.4.0</version>
    </dependency>
  </dependencies>
</project>
