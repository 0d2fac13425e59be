import java.util.List;
import java.util.concurrent.CountDownLatch;
import redis.clients.jedis.*;

/** The workload that clients.test.mjs describes, with Jedis. */
public class WithJedis extends Workload {
    public static void main(String[] arguments) throws Exception {
        new WithJedis(arguments);
    }

    WithJedis(String[] arguments) throws Exception {
        super(arguments);
        var client = RedisClient.create("127.0.0.1", port);
        var subscribed = new CountDownLatch(1);
        var listener = new JedisPubSub() {
            @Override
            public void onSubscribe(String channel, int count) {
                subscribed.countDown();
            }

            @Override
            public void onMessage(String channel, String message) {
                report("message", List.of(message));
            }
        };
        // Jedis leaves it to the program to subscribe again after a lost connection.
        repeat(() -> client.subscribe(listener, id));
        subscribed.await();
        repeat(() -> {
            while (true) report("pop", client.blpop(0, key("jobs")).subList(1, 2));
        });

        // Loaded once, so the proxy must bring it to each server that has not seen it.
        String sha = client.scriptLoad(script);
        repeat(() -> {
            try (var pipeline = client.pipelined()) {
                var replies = counters().stream().map(pipeline::incr).toList();
                pipeline.sync();
                report("pipeline", replies.stream().map(Response::get).toList());
            }
            try (var transaction = client.transaction(false)) {
                transaction.watch(key("left"));
                transaction.multi();
                transaction.incr(key("left"));
                transaction.incr(key("right"));
                var replies = transaction.exec();
                if (replies != null) report("transaction", replies);
            }
            String count = client.evalsha(sha, List.of(key("script")), List.of()).toString();
            report("script", List.of(count));
            client.rpush(key("jobs"), count);
            client.publish(id, count);
        });
    }
}
