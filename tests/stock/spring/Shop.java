import java.util.*;
import java.util.concurrent.*;
import java.util.function.Consumer;
import java.util.stream.*;
import org.springframework.context.support.FileSystemXmlApplicationContext;
import org.springframework.data.redis.core.*;

/**
 * A service that knows nothing of shardwise. In each round every shopper visits once, so the round's number says what
 * every value must be. It ends at the first error or wrong value, and after a last audit when a line comes on stdin.
 *
 * <p>The arguments are its XML file, its name, and how many rounds earlier runs have made.
 */
public class Shop {
    static final int MEMBERS = 1000, SHOPPERS = 60;
    static Router router;
    static String name;

    record Cart(String owner, long items) implements java.io.Serializable {}

    public static void main(String[] arguments) {
        try (var context = new FileSystemXmlApplicationContext("file:" + arguments[0])) {
            router = context.getBean(Router.class);
            name = arguments[1];
            long rounds = Long.parseLong(arguments[2]);
            if (rounds == 0) each(MEMBERS, Shop::register);
            while (System.in.available() == 0) {
                long round = ++rounds;
                each(SHOPPERS, shopper -> visit(shopper, round));
                // The first run's slaves may not have the members yet.
                if (!arguments[2].equals("0")) each(SHOPPERS, shopper -> browse(shopper, round));
                System.out.println("round " + round);
            }
            long last = rounds;
            each(MEMBERS, member -> audit(member, last));
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static final ExecutorService threads = Executors.newFixedThreadPool(4);

    static void each(int count, Consumer<Integer> task) throws Exception {
        var tasks = IntStream.range(0, count).mapToObj(number -> Executors.callable(() -> task.accept(number))).toList();
        for (var outcome : threads.invokeAll(tasks)) outcome.get();
    }

    static String id(int member) {
        return name + (member % 5 == 0 ? "-用户" : "-") + member;
    }

    /** It has no id in it, and is reached through its shopper. */
    static String order(int shopper, long round) {
        return "order:" + name + "/" + (round * SHOPPERS + shopper);
    }

    static void expect(String what, Object expected, Object found) {
        if (!Objects.equals(expected, found)) throw new IllegalStateException(what + " is " + found + ", not " + expected);
    }

    static void register(int member) {
        router.master(id(member)).opsForValue().set("user:" + id(member) + ":name", "Member " + member, 1, TimeUnit.DAYS);
    }

    @SuppressWarnings({"rawtypes", "unchecked"})
    static void visit(int shopper, long round) {
        String id = id(shopper), user = "user:" + id;
        var master = router.master(id);
        expect("the visits of " + id, round, master.opsForValue().increment(user + ":visits", 1L));
        Object cart = master.opsForValue().getAndSet("cart:" + id, new Cart(id, round));
        expect("the cart of " + id, round == 1 ? null : new Cart(id, round - 1), cart);

        expect("the transaction of " + id, List.of(round, round), master.execute(new SessionCallback<Object>() {
            @Override
            public Object execute(RedisOperations operations) {
                operations.multi();
                operations.opsForList().rightPush(user + ":history", round);
                operations.opsForHash().increment(user + ":totals", "orders", 1L);
                return operations.exec();
            }
        }));
        // One key stays with the pair, and the other follows the id.
        var replies = master.executePipelined(new SessionCallback<Object>() {
            @Override
            public Object execute(RedisOperations operations) {
                operations.opsForValue().setIfAbsent(order(shopper, round), id);
                operations.opsForSet().add(user + ":orders", order(shopper, round));
                return null;
            }
        });
        expect("the pipeline of " + id, List.of(true, 1L), replies);
        Double score = router.master("everyone").opsForZSet().incrementScore("leaderboard:" + name, id, 1);
        expect("the score of " + id, (double) round, score);
    }

    /** A slave may lag, so this reads what was written long ago. */
    static void browse(int shopper, long round) {
        int member = (int) ((round * SHOPPERS + shopper) % MEMBERS);
        Object found = router.slave(id(member)).opsForValue().get("user:" + id(member) + ":name");
        expect("the name of " + id(member) + " on its slave", "Member " + member, found);
        found = router.slave(id(shopper)).opsForValue().get(order(shopper, 1));
        expect("the first order of " + id(shopper) + " on its slave", id(shopper), found);
    }

    static void audit(int member, long rounds) {
        String id = id(member), user = "user:" + id;
        var master = router.master(id);
        expect("the name of " + id, "Member " + member, master.opsForValue().get(user + ":name"));
        expect("whether the name of " + id + " expires", true, master.getExpire(user + ":name") > 0);
        if (member >= SHOPPERS) return;
        List<Long> all = LongStream.rangeClosed(1, rounds).boxed().toList();
        Set<Object> orders = all.stream().map(round -> order(member, round)).collect(Collectors.toSet());
        expect("the history of " + id, all, master.opsForList().range(user + ":history", 0, -1));
        expect("the orders of " + id, orders, master.opsForSet().members(user + ":orders"));
        expect("the owners of those", Collections.nCopies(all.size(), id), master.opsForValue().multiGet(orders));
    }
}
