<?xml version="1.0" encoding="UTF-8"?>
<Configuration status="error">
  <Appenders>
    <Console name="stderr" target="SYSTEM_ERR">
      <PatternLayout pattern="%d{ISO8601} %p %c{1.} [%t] %m%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <!-- These speak of daemons and uploads that Ardea doesn't have. -->
    <Logger name="org.apache.storm.StormSubmitter" level="error"/>
    <Logger name="org.apache.storm.utils" level="error"/>
    <Logger name="org.apache.storm.daemon" level="warn"/>
    <Logger name="org.apache.storm.metrics2" level="warn"/>
    <Logger name="org.apache.storm.security" level="warn"/>
    <Logger name="org.apache.storm.shade" level="warn"/>
    <Logger name="org.apache.storm.validation" level="error"/>
    <Root level="info">
      <AppenderRef ref="stderr"/>
    </Root>
  </Loggers>
</Configuration>
