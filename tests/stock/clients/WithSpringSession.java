import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import org.springframework.context.ApplicationListener;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.session.*;
import org.springframework.session.data.redis.config.annotation.web.http.*;
import org.springframework.session.events.*;

/**
 * Spring Session over Lettuce, with the id as its namespace. One session lasts the whole run, counts visits, and gets a
 * new session id each time, as at a login. With the indexed repository, others are found by their user, deleted, and left
 * to expire, and the events for those are reported.
 */
public class WithSpringSession extends Workload {
    @EnableRedisHttpSession(redisNamespace = "spring:${id}")
    static class Plain {}

    @EnableRedisIndexedHttpSession(redisNamespace = "spring:${id}")
    static class Indexed {}

    public static void main(String[] arguments) {
        new WithSpringSession(arguments);
    }

    WithSpringSession(String[] arguments) {
        super(arguments);
        var context = new AnnotationConfigApplicationContext();
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("test", java.util.Map.of("id", id)));
        context.registerBean(LettuceConnectionFactory.class, () -> new LettuceConnectionFactory("127.0.0.1", port));
        context.register(arguments[2].equals("indexed") ? Indexed.class : Plain.class);
        context.addApplicationListener((ApplicationListener<?>) event -> {
            if (event instanceof SessionDestroyedEvent ended) {
                Object number = ended.getSession().getAttribute("number");
                report(event instanceof SessionExpiredEvent ? "expired" : "deleted", List.of(String.valueOf(number)));
            }
        });
        context.refresh();
        SessionRepository<?> sessions = context.getBean(SessionRepository.class);
        visit(sessions);
        if (sessions instanceof FindByIndexNameSessionRepository<?> indexed) endSessions(indexed);
    }

    <S extends Session> void visit(SessionRepository<S> sessions) {
        var cookie = new AtomicReference<String>();
        repeat(() -> {
            S session = cookie.get() == null ? null : sessions.findById(cookie.get());
            if (session == null) session = sessions.createSession();
            int visits = session.getAttributeOrDefault("visits", 0) + 1;
            session.setAttribute("visits", visits);
            session.changeSessionId();
            sessions.save(session);
            cookie.set(session.getId());
            report("visit", List.of(visits));
        });
    }

    <S extends Session> void endSessions(FindByIndexNameSessionRepository<S> sessions) {
        var count = new AtomicInteger();
        repeat(() -> {
            int number = count.incrementAndGet();
            S leaving = sessions.createSession(), idle = sessions.createSession();
            leaving.setAttribute(FindByIndexNameSessionRepository.PRINCIPAL_NAME_INDEX_NAME, "user" + number);
            idle.setMaxInactiveInterval(Duration.ofSeconds(2));
            for (S session : List.of(leaving, idle)) {
                session.setAttribute("number", number);
                sessions.save(session);
            }
            var found = sessions.findByPrincipalName("user" + number).values();
            report("found", found.stream().map(session -> session.<Object>getAttribute("number")).toList());
            sessions.deleteById(leaving.getId());
            Thread.sleep(50);
        });
    }
}
