import java.util.concurrent.atomic.AtomicBoolean;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Two Redisson clients, which contend for locks and share a topic. */
public class WithRedisson {
    static final RedissonClient first = connect();
    static final RedissonClient second = connect();

    static RedissonClient connect() {
        var config = new Config();
        config.useSingleServer().setAddress("redis://127.0.0.1:" + Workload.PORT);
        return Redisson.create(config);
    }

    static String name(String what) {
        return "redisson:" + Workload.ID + ":" + what;
    }

    /** The second client waits for a lock of the first. If it misses the message of the release, it sleeps out the lease. */
    static void handOver(int number) throws InterruptedException {
        RLock lock = first.getLock(name("lock" + number));
        var held = new AtomicBoolean(true);
        lock.lock();
        new Thread(() -> Workload.attempt(same -> takeOver(same, held), number)).start();
        // The release comes before, during and after the waiter's subscription.
        Thread.sleep(number % 10);
        held.set(false);
        lock.unlock();
        Workload.report("sent lock " + number);
    }

    static void takeOver(int number, AtomicBoolean held) {
        RLock lock = second.getLock(name("lock" + number));
        lock.lock();
        if (held.get()) Workload.report("overlap " + lock.getName());
        Workload.report("got lock " + number);
        lock.unlock();
    }

    public static void main(String[] arguments) {
        // This one is held throughout, by the renewal of its lease.
        first.getLock(name("kept")).lock();
        Workload.count(number -> {
            if (second.getLock(name("kept")).tryLock()) Workload.report("overlap " + name("kept"));
        });

        Workload.count(WithRedisson::handOver);

        second.getTopic(name("topic")).addListener(Integer.class, (channel, number) -> Workload.report("got message " + number));
        Workload.count(number -> {
            first.getTopic(name("topic")).publish(number);
            Workload.report("sent message " + number);
        });
    }
}
