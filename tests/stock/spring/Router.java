import java.util.List;
import java.util.Map;
import org.springframework.data.redis.core.RedisTemplate;

/** The Java router: an id's pair is BKDR(id) modulo the number of pairs. */
public class Router {
    private Map<String, RedisTemplate<Object, Object>> masters, slaves;
    private List<String> masterNames, slaveNames;

    public void setWriteRedisTemplateKeyInstancePairs(Map<String, RedisTemplate<Object, Object>> templates) {
        masters = templates;
    }

    public void setReadRedisTemplateKeyInstancePairs(Map<String, RedisTemplate<Object, Object>> templates) {
        slaves = templates;
    }

    public void setWriteRedisKeys(List<String> names) {
        masterNames = names;
    }

    public void setReadRedisKeys(List<String> names) {
        slaveNames = names;
    }

    RedisTemplate<Object, Object> master(String id) {
        return masters.get(masterNames.get(hash(id) % masterNames.size()));
    }

    RedisTemplate<Object, Object> slave(String id) {
        return slaves.get(slaveNames.get(hash(id) % slaveNames.size()));
    }

    private static int hash(String id) {
        return id.chars().reduce(0, (hash, unit) -> hash * 131 + unit) & Integer.MAX_VALUE;
    }
}
