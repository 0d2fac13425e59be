// Counts each user's visits, up to 100 a day, with Upstash's own clients on a shardwise proxy. See docs/http.md.
import { Ratelimit } from "@upstash/ratelimit";
import { Redis } from "@upstash/redis/cloudflare";

export default {
  /** @type {(request: Request, env: { UPSTASH_REDIS_REST_URL: string, UPSTASH_REDIS_REST_TOKEN: string }) => Promise<Response>} */
  async fetch(request, env) {
    // A real Worker takes the id from the user's session.
    const id = new URL(request.url).searchParams.get("id");
    if (!id) return Response.json({ error: "add ?id= to the URL" }, { status: 400 });

    const redis = Redis.fromEnv(env);
    const ratelimit = new Ratelimit({ redis, limiter: Ratelimit.tokenBucket(100, "1 d", 100) });
    const { success, remaining } = await ratelimit.limit(id);
    if (!success) return Response.json({ error: "too many visits" }, { status: 429 });

    // The client sends these two in one request.
    const [visits] = await Promise.all([redis.incr(`visits:${id}`), redis.set(`seen:${id}`, new Date().toISOString())]);
    return Response.json({ id, visits, remaining });
  },
};
