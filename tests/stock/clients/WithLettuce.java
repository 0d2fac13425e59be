import io.lettuce.core.RedisClient;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import java.util.List;

/** The workload that clients.test.mjs describes, with Lettuce. */
public class WithLettuce extends Workload {
    public static void main(String[] arguments) {
        new WithLettuce(arguments);
    }

    WithLettuce(String[] arguments) {
        super(arguments);
        var client = RedisClient.create("redis://127.0.0.1:" + port);
        var hearing = client.connectPubSub();
        hearing.addListener(new RedisPubSubAdapter<>() {
            @Override
            public void message(String channel, String message) {
                report("message", List.of(message));
            }
        });
        hearing.sync().subscribe(id);
        var popping = client.connect().sync();
        repeat(() -> {
            while (true) {
                var popped = popping.blpop(30, key("jobs"));
                if (popped != null) report("pop", List.of(popped.getValue()));
            }
        });

        var connection = client.connect();
        var main = connection.sync();
        String sha = main.scriptLoad(script);
        repeat(() -> {
            var futures = counters().stream().map(connection.async()::incr).toList();
            report("pipeline", futures.stream().map(future -> future.toCompletableFuture().join()).toList());
            main.watch(key("left"));
            main.multi();
            main.incr(key("left"));
            main.incr(key("right"));
            var replies = main.exec();
            if (!replies.wasDiscarded()) report("transaction", replies.stream().toList());
            Long count = main.evalsha(sha, ScriptOutputType.INTEGER, key("script"));
            report("script", List.of(count));
            main.rpush(key("jobs"), count.toString());
            main.publish(id, count.toString());
        });
    }
}
