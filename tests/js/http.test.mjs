// Commands over HTTP, as docs/http.md has them, on a real proxy and real servers.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { after, describe, test } from "node:test";
import { direct, FULL_TOKEN, READ_TOKEN, startDeployment } from "./proxy.mjs";
import { seeded, until } from "./support.mjs";

const MIB = 1024 * 1024;
// "user1" is on the first of two shards, and "user2" on the second.
const deployment = await startDeployment({ keys: ["*:<id>"] });
after(deployment.stop);
const proxy = await deployment.startProxy();

function send(path, body, { token = FULL_TOKEN, headers, to = proxy, ...rest } = {}) {
  return fetch(to.url + path, {
    method: body === undefined ? "GET" : "POST",
    headers: { ...(token && { authorization: `Bearer ${token}` }), ...headers },
    body: Array.isArray(body) ? JSON.stringify(body) : body,
    duplex: "half",
    ...rest,
  });
}

async function call(...request) {
  const response = await send(...request);
  assert.equal(response.headers.get("content-type"), "application/json");
  assert.equal(response.headers.get("cache-control"), "no-store");
  return [response.status, await response.json()];
}

async function result(...request) {
  const [status, body] = await call(...request);
  assert.equal(status, 200, body.error);
  return Array.isArray(body) ? body.map((one) => one.error ?? one.result) : body.result;
}

async function refused(expectedStatus, cause, ...request) {
  const [status, body] = await call(...request);
  assert.match(body.error ?? JSON.stringify(body), cause);
  assert.deepEqual([status, Object.keys(body)], [expectedStatus, ["error"]]);
}

/** Sends these bytes, closes the connection's sending half, and gives all that comes back. */
async function raw(request) {
  const socket = connect(new URL(proxy.url).port, "127.0.0.1");
  await once(socket, "connect");
  return text(socket.end(request));
}

const head = (path, length) =>
  `POST ${path} HTTP/1.1\r\nauthorization: Bearer ${FULL_TOKEN}\r\ncontent-length: ${length}\r\n\r\n`;
// Begun now, so that the wait runs beside the other tests.
const slowCaller = connect(new URL(proxy.url).port, "127.0.0.1").setEncoding("utf8");
slowCaller.write(`${head("/set/slow:user1", 10)}12345`);
const slowReply = once(slowCaller, "data");

const chunked = (body) => new Blob([body]).stream();
const BASE64 = { headers: { "upstash-encoding": "base64" } };
const RESP2 = { headers: { "upstash-response-format": "resp2" } };

describe("a JSON array", () => {
  test("runs on the shard of its key's id", async () => {
    assert.deepEqual(await call("/", ["SET", "name:user1", "Ann", "EX", 100]), [200, { result: "OK" }]);
    await result("/", ["set", "name:user2", "Bo"]);
    const held = deployment.servers.map((server) => direct(server, "MGET", "name:user1", "name:user2"));
    assert.deepEqual(await Promise.all(held), [["Ann", null], [null, "Bo"]]);
    assert.deepEqual(await result("/", ["MGET", "name:user2", "none:user1", "name:user1"]), ["Bo", null, "Ann"]);
    assert.equal(await result("/", ["STRLEN", "name:user1"]), 3);
    assert.deepEqual(await result("/", ["LRANGE", "none:user1", 0, -1]), []);
  });

  test("keeps the digits of numbers, and takes booleans, escapes and a BOM", async () => {
    const body = String.raw`["RPUSH", "forms:user1", 12345678901234567890, 1.50, true, "", "\"\u00e9\n\ud83d\ude00한", "a\ud83d"]`;
    await result("/", `\uFEFF${body}\r\n`);
    const stored = ["12345678901234567890", "1.50", "true", "", '"é\n😀한', "a\uFFFD"];
    assert.deepEqual(await result("/lrange/forms:user1/0/-1"), stored);
    const sum = await send("/", ["INCRBY", "large:user1", "9007199254740993"]);
    assert.equal(await sum.text(), '{"result":9007199254740993}');
  });

  test("that is no command is refused with the place, and nothing runs", async () => {
    for (const body of ["", "GET a", "{}", "[]", '["GET"', '["PING"] x', '[["PING"]]', '["GET", null]', '["GET", {}]']) {
      await refused(400, /^ERR cannot read command \d of the JSON body: .* line 1 column \d+/, "/", body);
    }
    const first = ["SET", "unsent:user1", 1];
    await refused(400, /command 2 .* must be a string/, "/pipeline", [first, ["SET", "unsent:user1", null]]);
    await refused(400, /command 1 .* expected an array/, "/pipeline", first);
    await refused(400, /no command/, "/multi-exec", []);
    await refused(400, /\/multi-exec/, "/pipeline", [["multi"], first, ["exec"]]);
    assert.equal(await result("/exists/unsent:user1"), 0);
  });

  test("that fails gets 400 and the error", async () => {
    await refused(400, /^ERR wrong number of arguments for 'get'/, "/", ["GET"]);
    await refused(400, /^ERR unknown command/, "/", ["NOTHING", "a:user1"]);
    await refused(400, /^REFUSED no rule places the key/, "/", ["GET", "unplaced"]);
    await refused(400, /does not run FLUSHALL/, "/flushall");
    await result("/sadd/kind:user1/a");
    await refused(400, /^WRONGTYPE/, "/get/kind:user1", undefined, BASE64);
    for (const path of ["/blpop/a:user1/0", "/subscribe/news", "/watch/a:user1", "/select/0", "/hello/3", "/quit"]) {
      await refused(400, /needs a connection that lasts/, path);
    }
  });
});

describe("the path form", () => {
  test("takes arguments from the path, then the body, then the query", async () => {
    await result("/set/path:user1/a%2Fb%20c+%E7%94%A8/EX/100");
    assert.equal(await result("/get/path:user1/"), "a/b c+用");
    await result(`/set/body:user1?EX=500&NX&_token=${FULL_TOKEN}`, '{"a": 1}', { token: null, method: "PUT" });
    assert.equal(await result("/get/body:user1", ""), '{"a": 1}');
    assert.ok((await result("/ttl/body:user1")) > 100);
  });

  test("answers HEAD, and names the methods to any other", async () => {
    assert.equal((await send("/ping", undefined, { method: "HEAD" })).status, 200);
    const response = await send("/del/path:user1", undefined, { method: "DELETE" });
    assert.deepEqual([response.status, response.headers.get("allow")], [405, "GET, HEAD, POST, PUT"]);
  });
});

describe("/pipeline", () => {
  test("gives each command's result or error, in order", async () => {
    const commands = [
      [["SET", "p:user1", "x"], /^OK$/],
      [["INCR", "p:user1"], /^ERR value is not an integer/],
      [["KEYS", "p:*"], /^p:user1$/],
      [["GET", "unplaced"], /^REFUSED no rule/],
      [["POST"], /^REFUSED .* does not run POST/],
      [["SET", "p:user2", "y".repeat(2 * MIB)], /^OK$/],
      [["STRLEN", "p:user2"], /^2097152$/],
      [["DEL", "p:user1", "p:user2"], /^2$/],
      [["PING"], /^PONG$/],
    ];
    const results = await result("/pipeline", commands.map(([command]) => command));
    assert.equal(results.length, commands.length);
    commands.forEach(([, expected], at) => assert.match(String(results[at]), expected));
  });

  test("agrees with a model, on seeded commands from several callers at once", async () => {
    const caller = async (_, seed) => {
      const [random, model] = [seeded(seed + 1), new Map()];
      const key = () => `model${seed}:user${random(20)}`;
      const steps = [
        (a) => [["INCR", a], Number(model.set(a, String(Number(model.get(a) ?? 0) + 1)).get(a))],
        (a, b) => [["MGET", a, b], [model.get(a) ?? null, model.get(b) ?? null]],
        (a, b) => [["DEL", a, b], model.delete(a) + model.delete(b)],
        (a, b) => [["MSET", a, 5, b, 7], model.set(a, "5").set(b, "7") && "OK"],
      ];
      for (const length of [1, 2, 50, 3000]) {
        const run = Array.from({ length }, () => steps[random(steps.length)](key(), key()));
        assert.deepEqual(await result("/pipeline", run.map(([command]) => command)), run.map(([, reply]) => reply));
      }
    };
    await Promise.all(Array.from({ length: 4 }, caller));
  });

  test("runs to its end after its caller has hung up", async () => {
    const body = JSON.stringify(Array(5000).fill(["INCR", "left:user1"]));
    assert.match(await raw(head("/pipeline", body.length) + body), /\{"result":5000\}\]$/);
  });
});

describe("/multi-exec", () => {
  test("runs every command, even after one that fails", async () => {
    const results = await result("/multi-exec", [["SET", "t:user1", "x"], ["INCR", "t:user1"], ["MGET", "t:user1"]]);
    assert.deepEqual(results, ["OK", "ERR value is not an integer or out of range", ["x"]]);
    const large = [["SET", "t:user2", "y".repeat(2 * MIB)], ["DEL", "t:user2"]];
    assert.deepEqual(await result("/multi-exec", large), ["OK", 1]);
  });

  test("is discarded whole, with one error", async () => {
    for (const [command, cause] of [
      [["SET", "void:user2", 1], /more than one id/],
      [["GET"], /^EXECABORT|wrong number/],
      [["NOTHING"], /^EXECABORT|unknown command/],
      [["DISCARD"], /needs a connection/],
      [["KEYS", "*"], /cannot hold KEYS/],
    ]) {
      await refused(400, cause, "/multi-exec", [["SET", "void:user1", 1], command, ["SET", "void:user1", 2]]);
    }
    assert.equal(await result("/exists/void:user1/void:user2"), 0);
  });

  test("lets no other caller's command in", async () => {
    const pair = () => result("/multi-exec", [["INCR", "pair:user2"], ["INCR", "pair:user2"]]);
    for (const [first, second] of await Promise.all(Array.from({ length: 50 }, pair))) assert.equal(second, first + 1);
  });
});

describe("replies", () => {
  test("in base64 or RESP2 keep every byte", async () => {
    const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    for (const value of [bytes, bytes.subarray(1), bytes.subarray(2), Buffer.from("OK")]) {
      assert.equal(await result("/set/bytes:user1", value, BASE64), "OK");
      assert.equal(await result("/get/bytes:user1", undefined, BASE64), value.toString("base64"));
      const frame = Buffer.from(await (await send("/get/bytes:user1", undefined, RESP2)).arrayBuffer());
      assert.equal(frame.toString("latin1"), `$${value.length}\r\n${value.toString("latin1")}\r\n`);
    }
  });

  test("in base64 leave only a whole OK and errors as they are", async () => {
    const nested = ["EVAL", "return {redis.call('SET', KEYS[1], ''), {1, {}, {'a'}}, false, ''}", 1, "n:user1"];
    const results = await result("/pipeline", [["PING"], nested, ["ECHO"]], BASE64);
    assert.deepEqual(results.slice(0, 2), [btoa("PONG"), [btoa("OK"), [1, [], [btoa("a")]], null, ""]]);
    assert.match(results[2], /^ERR wrong number/);
  });

  test("come whole however deep they nest", async () => {
    const script = "local t = {7} for i = 2, 500 do t = {t} end return t";
    const response = await send("/", ["EVAL", script, 1, "n:user1"]);
    assert.equal(await response.text(), `{"result":${"[".repeat(500)}7${"]".repeat(500)}}`);
  });

  test("in RESP2 keep the status codes, and a transaction stays JSON", async () => {
    assert.equal(await (await send("/pipeline", [["PING"], ["ECHO", "a"]], RESP2)).text(), "+PONG\r\n$1\r\na\r\n");
    assert.equal((await send("/get", undefined, RESP2)).status, 400);
    assert.deepEqual(await result("/multi-exec", [["GET", "none:user1"]], RESP2), [null]);
    for (const headers of [{ "upstash-response-format": "xml" }, { ...RESP2.headers, ...BASE64.headers }]) {
      await refused(400, /Upstash-Response-Format/, "/incr/format:user1", undefined, { headers });
    }
    assert.equal(await result("/exists/format:user1"), 0);
  });
});

test("a script with Upstash's own flag runs, and is known by its own SHA-1", async () => {
  const sha = (script) => createHash("sha1").update(script).digest("hex");
  const script = "#!lua flags=allow-key-locking\nreturn redis.call('INCR', KEYS[1])";
  await refused(400, /^NOSCRIPT/, "/", ["EVALSHA", sha(script), 1, "lua:user1"]);
  assert.equal(await result("/", ["EVAL", script, 1, "lua:user1"]), 1);
  assert.equal(await result("/", ["EVALSHA", sha(script), 1, "lua:user2"]), 1);
  assert.deepEqual(await result("/", ["SCRIPT", "EXISTS", sha(script), sha("")]), [1, 0]);
  const loaded = await result("/", ["SCRIPT", "LOAD", `${script} + 10`]);
  assert.equal(await result("/", ["EVALSHA", loaded, 1, "lua:user2"]), 12);
  await refused(400, /Write commands are not allowed/, "/", ["EVAL", script.replace("=", "=no-writes,"), 1, "lua:user1"]);
});

describe("Shardwise-Id", () => {
  const as = (id) => ({ headers: { "shardwise-id": id } });

  test("places keys that no rule does, for one request", async () => {
    await result("/multi-exec", [["SET", "plain", "b"], ["SET", "other", "b"]], as("user2"));
    await result("/set/plain/a", undefined, as("user1"));
    assert.deepEqual(await Promise.all(deployment.servers.map((server) => direct(server, "GET", "plain"))), ["a", "b"]);
    await refused(400, /no rule places/, "/get/plain");
  });

  test("is percent-encoded UTF-8", async () => {
    for (const id of ["用户1", "用户2", "a b%"]) {
      await result("/", ["SET", `encoded:${id}`, id], as(encodeURIComponent(id)));
      assert.equal(await result("/", ["GET", `encoded:${id}`]), id);
    }
    for (const id of ["%FF", ""]) await refused(400, /Shardwise-Id/, "/get/plain", undefined, as(id));
  });

  test("is the only way to give an id", () => refused(400, /Shardwise-Id header/, "/shardwise/id/user1"));
});

describe("tokens", () => {
  const READER = { token: READ_TOKEN };

  test("are needed for all but /healthz, and are never logged", async () => {
    for (const token of [null, "wrong", FULL_TOKEN.slice(0, -1), `${FULL_TOKEN}x`]) {
      for (const path of ["/ping", "/metrics", "/v1/topology", "/v1/hot", "/ping?_token="]) {
        await refused(401, /^WRONGPASS/, path, undefined, { token });
      }
    }
    await refused(401, /^WRONGPASS/, "/set/a:user1", Buffer.alloc(8 * MIB), { token: "wrong" });
    assert.equal((await call("/healthz", undefined, { token: null }))[1].ok, true);
    assert.equal((await call("/v1/topology", undefined, READER))[1].shards.length, 2);
    assert.equal(await result(`/ping?_token=${encodeURIComponent(FULL_TOKEN)}`, undefined, { token: null }), "PONG");
    assert.doesNotMatch(proxy.log(), /for.tests/);
  });

  test("when absent, leave the pages open on loopback and commands shut", async () => {
    const to = await deployment.startProxy({ env: {} });
    await refused(401, /SHARDWISE_PROXY_TOKEN/, "/ping", undefined, { to });
    assert.equal((await send("/v1/topology", undefined, { to, token: null })).status, 200);
  });

  test("guard the pages even if there is only the one for reads", async () => {
    const to = await deployment.startProxy({ env: { SHARDWISE_PROXY_READ_TOKEN: READ_TOKEN } });
    await refused(401, /^WRONGPASS/, "/v1/topology", undefined, { to, token: null });
    assert.equal(await result("/ping", undefined, { to, ...READER }), "PONG");
  });

  test("must differ", async () => {
    const env = { SHARDWISE_PROXY_TOKEN: "same", SHARDWISE_PROXY_READ_TOKEN: "same" };
    await assert.rejects(deployment.startProxy({ env }), /is the same as SHARDWISE_PROXY_TOKEN/);
  });

  test("the read token reads, with scripts too", async () => {
    await result("/mset/r:user1/a/r:user2/b");
    const script = ["EVAL", "return redis.call('GET', KEYS[1])", 1, "r:user2"];
    assert.deepEqual(await result("/pipeline", [["MGET", "r:user1", "r:user2"], script], READER), [["a", "b"], "b"]);
    assert.deepEqual(await result("/multi-exec", [["GET", "r:user1"]], READER), ["a"]);
  });

  test("the read token changes nothing, by any command that the server has or in any form", async () => {
    const key = "guarded:user1";
    await result("/", ["SET", key, 1]);
    const writer = "return redis.call('INCR', KEYS[1])";
    const sha = await result("/", ["SCRIPT", "LOAD", writer]);
    const library = (name) => `#!lua name=${name}\nredis.register_function('${name}', function(KEYS) ${writer} end)`;
    await result("/", ["FUNCTION", "LOAD", library("bump")]);
    const changes = async (server) =>
      (await direct(server, "INFO", "all")).match(/^(rdb_changes_since_last_save|number_of_functions):\d+/gm);
    const before = await Promise.all(deployment.servers.map(changes));

    const listed = (await direct(deployment.servers[0], "COMMAND")).flatMap((command) => [command, ...command[9]]);
    const writes = listed.filter(([, , flags]) => flags.includes("write") || flags.includes("admin"));
    assert.ok(writes.length > 100);
    const filled = writes.map(([name, arity]) => Object.assign(Array(Math.abs(arity)).fill(key), name.split("|")));
    const others = [
      ["SET", key, "x".repeat(2 * MIB)],
      ["MSET", key, 2, "guarded:user2", 2],
      ["DEL", key, "guarded:user2"],
      ["EVAL", writer, 1, key],
      ["EVAL", writer, 1, key, "x".repeat(2 * MIB)],
      ["EVAL", `#!lua flags=allow-key-locking\n${writer}`, 1, key],
      ["EVAL", "return redis.call('PUBLISH', 'news', 'x')", 1, key],
      ["EVALSHA", sha, 1, key],
      ["FCALL", "bump", 1, key],
      ["PUBLISH", "news", "x"],
      ["SCRIPT", "LOAD", "return 1"],
      ["SCRIPT", "FLUSH"],
      ["FUNCTION", "LOAD", library("other")],
      ["FUNCTION", "DELETE", "bump"],
      ["CONFIG", "SET", "notify-keyspace-events", "KEA"],
    ];
    for (const headers of [{}, { "shardwise-id": "user1" }]) {
      const [, replies] = await call("/pipeline", [...filled, ...others], { ...READER, headers });
      assert.deepEqual([...filled, ...others].filter((_, at) => !replies[at].error), []);
      for (const command of others) {
        await refused(400, /./, "/multi-exec", [["GET", key], command], { ...READER, headers });
      }
    }
    await refused(400, /^READONLY/, `/incr/${key}`, undefined, READER);
    assert.deepEqual(await Promise.all(deployment.servers.map(changes)), before);
    assert.deepEqual(await result("/", ["SCRIPT", "EXISTS", sha]), [1]);
  });
});

describe("limits", () => {
  test("a body holds 16 MiB, whether or not it says its length", async () => {
    for (const wrap of [(body) => body, chunked]) {
      assert.equal(await result("/set/limit:user1", wrap(Buffer.alloc(16 * MIB))), "OK");
      await refused(413, /limit of 16777216 bytes/, "/set/limit:user1", wrap(Buffer.alloc(16 * MIB + 1)));
      assert.deepEqual(await result("/pipeline", [["STRLEN", "limit:user1"], ["DEL", "limit:user1"]]), [16 * MIB, 1]);
    }
  });

  test("a request holds 100,000 commands", async () => {
    const commands = (count) => Array(count).fill(["INCR", "many:user1"]);
    await refused(400, /at most 100000 commands/, "/pipeline", commands(100_001));
    assert.equal((await result("/pipeline", commands(100_000))).at(-1), 100_000);
  });

  test("a request holds 1,000,000 arguments", async () => {
    const commands = Array(10).fill(["SADD", "wide:user1", ...Array(99_998).fill(1)]);
    await refused(400, /at most 1000000 arguments/, "/pipeline", [...commands, ["PING"]]);
    assert.deepEqual(await result("/pipeline", commands), [1, ...Array(9).fill(0)]);
  });

  test("the URL and the headers hold 64 KiB", async () => {
    const request = (length) => head(`/echo/${"x".repeat(length - head("/echo/", 0).length)}`, 0);
    assert.match(await raw(request(64 * 1024)), /^HTTP\/1.1 200/);
    assert.match(await raw(request(64 * 1024 + 1)), /^HTTP\/1.1 431/);
  });

  test("a body that is cut short does not run", async () => {
    assert.match(await raw(`${head("/set/short:user1", 10)}12345`), /^HTTP\/1.1 400.*cut short/s);
    assert.equal(await result("/exists/short:user1"), 0);
  });

  test("requests and replies keep to the limit on memory, and give it back", async () => {
    const to = await deployment.startProxy({ args: ["--max-caller-memory", "4", "--max-memory", "4"] });
    await refused(503, /limit on memory/, "/set/memory:user1", Buffer.alloc(2 * MIB), { to });
    assert.equal(await result("/set/memory:user1", chunked("x".repeat(MIB / 2)), { to }), "OK");
    await refused(400, /^TOOBIG/, "/pipeline", Array(20).fill(["GET", "memory:user1"]), { to });
    await until("the memory", async () => (await call("/get/memory:user1", undefined, { to }))[0] === 200);
    for (let round = 0; round < 10; round++) {
      assert.equal((await result("/get/memory:user1", undefined, { to })).length, MIB / 2);
    }
  });
});

/** Ends when the server has a write that it will not run until it is unpaused. */
async function holdWrite(server, key, to) {
  await direct(server, "CLIENT", "PAUSE", 60_000, "WRITE");
  const reply = call(`/incr/${key}`, undefined, { to });
  await until("the write", async () => /blocked_clients:1/.test(await direct(server, "INFO", "clients")));
  return { reply };
}

test("a proxy that is told to stop answers the requests that it has", async () => {
  const to = await deployment.startProxy();
  const { reply } = await holdWrite(deployment.servers[0], "last:user1", to);
  const ended = to.stop("SIGTERM");
  await until("the proxy to begin stopping", () => to.log().includes("finishing"));
  await direct(deployment.servers[0], "CLIENT", "UNPAUSE");
  assert.deepEqual(await reply, [200, { result: 1 }]);
  assert.deepEqual(await ended, [0, null]);
});

test("a shard that is lost gives 500 for what it had and then 503, and the other goes on", async (t) => {
  const broken = await startDeployment({ keys: ["*:<id>"] });
  t.after(broken.stop);
  const to = await broken.startProxy();
  await result("/mset/a:user1/1/a:user2/2", undefined, { to });
  const { reply } = await holdWrite(broken.servers[1], "a:user2", to);
  await broken.servers[1].stop();
  const [status, { error }] = await reply;
  assert.deepEqual([status, error.split(" ")[0]], [500, "OUTCOMEUNKNOWN"]);
  await until("the proxy to notice", async () => (await call("/get/a:user2", undefined, { to }))[0] === 503);
  await refused(503, /^UNAVAILABLE/, "/multi-exec", [["INCR", "a:user2"]], { to });
  const results = await result("/pipeline", Array(100).fill([["GET", "a:user1"], ["GET", "a:user2"]]).flat(), { to });
  results.forEach((reply, at) => assert.match(reply, at % 2 ? /^UNAVAILABLE/ : /^1$/));
});

test("a body has 30 seconds to arrive", async () => {
  assert.match((await slowReply)[0], /^HTTP\/1.1 408.*within 30 seconds/s);
  slowCaller.destroy();
});
