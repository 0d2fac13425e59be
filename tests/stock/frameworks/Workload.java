/** What the Java programs share. */
final class Workload {
    interface Step {
        void run(int number) throws Exception;
    }

    static final String PORT = System.getenv("PORT");
    static final String ID = System.getenv("ID");

    static void report(String line) {
        System.out.println(line.replace('\n', ' '));
    }

    static void attempt(Step step, int number) {
        try {
            step.run(number);
        } catch (Exception error) {
            report("error " + error);
        }
    }

    static void count(Step step) {
        new Thread(() -> {
            for (int number = 1; ; number++) {
                attempt(step, number);
                attempt(Thread::sleep, 100);
            }
        }).start();
    }
}
