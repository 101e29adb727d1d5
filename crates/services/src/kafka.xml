<!-- The jars of the test broker, and of Kafka's own tools. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ardea</groupId>
  <artifactId>kafka</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>${kafka}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId>
      <version>${kafka}</version>
    </dependency>
  </dependencies>
</project>
