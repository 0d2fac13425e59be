import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.stream.Collectors;
import org.springframework.context.support.ClassPathXmlApplicationContext;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.core.RedisTemplate;
import redis.clients.jedis.JedisShardInfo;

/**
 * Starts Spring on each line of stdin, which holds a folder, a tab and the active profiles. Prints the servers that the
 * router would write to, or why Spring did not start. It connects to none of them.
 */
public class Container {
    public static class Router {
        List<String> keys;
        Map<String, RedisTemplate<?, ?>> templates;

        public void setWriteRedisKeys(List<String> keys) { this.keys = keys; }
        public void setWriteRedisTemplateKeyInstancePairs(Map<String, RedisTemplate<?, ?>> map) { templates = map; }
        public void setReadRedisKeys(List<String> keys) {}
        public void setReadRedisTemplateKeyInstancePairs(Map<String, RedisTemplate<?, ?>> map) {}

        String describe(String key) {
            var factory = (JedisConnectionFactory) templates.get(key).getConnectionFactory();
            JedisShardInfo server = factory.getShardInfo();
            return "%s=%s:%d/%d timeout %d password %b".formatted(
                key, server.getHost(), server.getPort(), factory.getDatabase(), server.getSoTimeout(), server.getPassword() != null);
        }
    }

    static String start(Path folder, String profiles) throws Exception {
        Properties before = (Properties) System.getProperties().clone();
        if (Files.exists(folder.resolve("system.properties"))) {
            try (var file = Files.newInputStream(folder.resolve("system.properties"))) {
                System.getProperties().load(file);
            }
        }
        if (!profiles.isEmpty()) {
            System.setProperty("spring.profiles.active", profiles);
        }
        var classPath = new URLClassLoader(new URL[] {folder.toUri().toURL()}, Container.class.getClassLoader());
        Thread.currentThread().setContextClassLoader(classPath);
        try (classPath; var context = new ClassPathXmlApplicationContext("app.xml")) {
            Router router = context.getBean(Router.class);
            return router.keys.stream().map(router::describe).collect(Collectors.joining(", "));
        } catch (RuntimeException error) {
            return "failed: " + error.toString().replace('\n', ' ');
        } finally {
            System.setProperties(before);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            String[] fields = line.split("\t", -1);
            System.out.println(start(Path.of(fields[0]), fields[1]));
        }
    }
}
