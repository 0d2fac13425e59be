// The peer: a JavaScript Worker with the same token check, headers and replies.
import { PlainRouter } from "./plain-router.mjs";

const encoder = new TextEncoder();
let router, token, options;

export default {
  /** @type {(request: Request, env: Record<string, string>) => Response | Promise<Response>} */
  fetch(request, env) {
    const fingerprint = env.FINGERPRINT;
    router ??= new PlainRouter(JSON.parse(env.TOPOLOGY));
    token ??= encoder.encode(`Bearer ${env.API_TOKEN}`);
    options ??= {
      headers: {
        "content-type": "application/json",
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
        "shardwise-fingerprint": fingerprint,
      },
    };
    const given = encoder.encode(request.headers.get("authorization") ?? "");
    if (given.length !== token.length || !crypto.subtle.timingSafeEqual(given, token)) {
      return new Response(null, { status: 401 });
    }
    const url = new URL(request.url);
    if (url.pathname !== "/v1/route") return new Response(null, { status: 404 });
    const reply = (body) => new Response(JSON.stringify(Object.assign(body, { fingerprint })), options);
    if (request.method === "GET") return reply(router.route(url.searchParams.get("id")));
    return request.json().then(({ ids }) => reply({ routes: ids.map((id) => router.route(id)) }));
  },
};
