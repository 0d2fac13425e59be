import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.health.actuate.endpoint.HealthEndpoint;
import org.springframework.boot.health.contributor.Status;

/** Asks the actuator what it serves at /actuator/health/redis. Any status but UP is an error. */
@EnableAutoConfiguration
public class WithSpringBoot {
    public static void main(String[] arguments) {
        var context = SpringApplication.run(
                WithSpringBoot.class, "--spring.data.redis.host=127.0.0.1", "--spring.data.redis.port=" + Workload.PORT);
        var endpoint = context.getBean(HealthEndpoint.class);
        Workload.count(number -> {
            Status status = endpoint.healthForPath("redis").getStatus();
            Workload.report(status.equals(Status.UP) ? "got health " + number : "error " + status);
        });
    }
}
