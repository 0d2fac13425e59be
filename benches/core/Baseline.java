import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * The Java router's look-up, without its logging. Arguments: a file of ids, and the number of shards.
 *
 * <p>Prints the sum of the ids' shard positions, then for each line of milliseconds on stdin the ids routed per second.
 */
public class Baseline {
    record Template(int position) {}

    static final List<String> keys = new ArrayList<>();
    static final Map<String, Template> templates = new HashMap<>();
    static volatile long sink;

    static Template route(String id) {
        int hash = 0;
        for (char unit : id.toCharArray()) {
            hash = hash * 131 + unit;
        }
        return templates.get(keys.get((hash & Integer.MAX_VALUE) % keys.size()));
    }

    static long routeAll(String[] ids) {
        long sum = 0;
        for (String id : ids) {
            sum += route(id).position();
        }
        return sum;
    }

    static double rate(String[] ids, long milliseconds) {
        long start = System.nanoTime();
        long done = 0;
        do {
            sink = routeAll(ids);
            done += ids.length;
        } while (System.nanoTime() - start < milliseconds * 1_000_000);
        return done * 1e9 / (System.nanoTime() - start);
    }

    public static void main(String[] arguments) throws Exception {
        String[] ids = Files.readAllLines(Path.of(arguments[0])).toArray(String[]::new);
        for (int position = 0; position < Integer.parseInt(arguments[1]); position++) {
            keys.add("s" + position);
            templates.put(keys.get(position), new Template(position));
        }
        System.gc();
        rate(ids, 700);
        System.out.println(routeAll(ids));
        var requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            System.out.println(rate(ids, Long.parseLong(line)));
        }
    }
}
