<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:context="http://www.springframework.org/schema/context"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans-4.3.xsd
                           http://www.springframework.org/schema/context http://www.springframework.org/schema/context/spring-context-4.3.xsd">

  <context:property-placeholder location="classpath:shop.properties"/>

  <bean id="pool" class="redis.clients.jedis.JedisPoolConfig">
    <property name="maxTotal" value="${redis.pool.maxTotal}"/>
    <property name="maxIdle" value="${redis.pool.maxIdle}"/>
  </bean>

  <bean id="master1Factory" class="org.springframework.data.redis.connection.jedis.JedisConnectionFactory">
    <property name="poolConfig" ref="pool"/>
    <property name="hostName" value="${redis.master1.host}"/>
    <property name="port" value="${redis.master1.port}"/>
    <property name="database" value="${redis.database}"/>
    <property name="timeout" value="${redis.timeout}"/>
  </bean>
  <bean id="master1" class="org.springframework.data.redis.core.RedisTemplate">
    <property name="connectionFactory" ref="master1Factory"/>
  </bean>

  <bean id="slave1Factory" class="org.springframework.data.redis.connection.jedis.JedisConnectionFactory">
    <property name="poolConfig" ref="pool"/>
    <property name="hostName" value="${redis.slave1.host}"/>
    <property name="port" value="${redis.slave1.port}"/>
    <property name="database" value="${redis.database}"/>
    <property name="timeout" value="${redis.timeout}"/>
  </bean>
  <bean id="slave1" class="org.springframework.data.redis.core.RedisTemplate">
    <property name="connectionFactory" ref="slave1Factory"/>
  </bean>

  <bean id="master2Factory" class="org.springframework.data.redis.connection.jedis.JedisConnectionFactory">
    <property name="poolConfig" ref="pool"/>
    <property name="hostName" value="${redis.master2.host}"/>
    <property name="port" value="${redis.master2.port}"/>
    <property name="database" value="${redis.database}"/>
    <property name="timeout" value="${redis.timeout}"/>
  </bean>
  <bean id="master2" class="org.springframework.data.redis.core.RedisTemplate">
    <property name="connectionFactory" ref="master2Factory"/>
  </bean>

  <bean id="slave2Factory" class="org.springframework.data.redis.connection.jedis.JedisConnectionFactory">
    <property name="poolConfig" ref="pool"/>
    <property name="hostName" value="${redis.slave2.host}"/>
    <property name="port" value="${redis.slave2.port}"/>
    <property name="database" value="${redis.database}"/>
    <property name="timeout" value="${redis.timeout}"/>
  </bean>
  <bean id="slave2" class="org.springframework.data.redis.core.RedisTemplate">
    <property name="connectionFactory" ref="slave2Factory"/>
  </bean>

  <bean id="router" class="Router">
    <property name="writeRedisTemplateKeyInstancePairs">
      <map>
        <entry key="w1" value-ref="master1"/>
        <entry key="w2" value-ref="master2"/>
      </map>
    </property>
    <property name="writeRedisKeys">
      <list>
        <value>w1</value>
        <value>w2</value>
      </list>
    </property>
    <property name="readRedisTemplateKeyInstancePairs">
      <map>
        <entry key="r1" value-ref="slave1"/>
        <entry key="r2" value-ref="slave2"/>
      </map>
    </property>
    <property name="readRedisKeys">
      <list>
        <value>r1</value>
        <value>r2</value>
      </list>
    </property>
  </bean>
</beans>
