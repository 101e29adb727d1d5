<?xml version="1.0" encoding="UTF-8"?>
<!-- The daemons and the worker share one log, which is shown if the run fails. -->
<Configuration>
  <Appenders>
    <File name="file" fileName="${sys:storm.home}/log">
      <PatternLayout pattern="%d %p %c{1} %m%n"/>
    </File>
  </Appenders>
  <Loggers>
    <Logger name="STDERR" level="info"/>
    <Root level="warn">
      <AppenderRef ref="file"/>
    </Root>
  </Loggers>
</Configuration>
