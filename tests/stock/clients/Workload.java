import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** What the Java programs share. */
abstract class Workload {
    interface Step {
        void run() throws Exception;
    }

    final int port;
    final String id;
    final String script = "return redis.call('INCR', KEYS[1]) -- " + getClass().getName();

    Workload(String[] arguments) {
        port = Integer.parseInt(arguments[0]);
        id = arguments[1];
    }

    String key(String name) {
        return "user:" + id + ":" + name;
    }

    List<String> counters() {
        return IntStream.range(0, 16).mapToObj(other -> "user:" + id + "-" + other + ":count").toList();
    }

    static void report(String kind, List<?> values) {
        System.out.println(kind + " " + values.stream().map(String::valueOf).collect(Collectors.joining(" ")));
    }

    static void repeat(Step step) {
        new Thread(() -> {
            while (true) {
                try {
                    Thread.sleep(20);
                    step.run();
                } catch (Exception error) {
                    report("error", List.of(error, String.valueOf(error.getCause())));
                }
            }
        }).start();
    }
}
