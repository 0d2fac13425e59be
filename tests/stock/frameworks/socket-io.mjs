// Two socket.io servers. One broadcasts, and a client of the other listens.
import { once } from "node:events";
import { createServer } from "node:http";
import { createAdapter } from "@socket.io/redis-adapter";
import { Redis } from "ioredis";
import { Server } from "socket.io";
import { io } from "socket.io-client";
import { complain, connection, count, report } from "./workload.mjs";

// Each room is a channel, so some reach the failing shard however the proxy spreads them.
const rooms = Array.from({ length: 8 }, (_, number) => `room${number}`);

async function serve() {
  const redis = () => new Redis(connection).on("error", complain);
  const http = createServer().listen(0, "127.0.0.1");
  await once(http, "listening");
  const server = new Server(http, { adapter: createAdapter(redis(), redis()) });
  server.on("connection", (socket) => socket.join(rooms));
  return server;
}

const [near, far] = [await serve(), await serve()];
io(`http://127.0.0.1:${far.httpServer.address().port}`).on("number", (number) => report("got", "message", number));

count(async (number) => {
  near.to(rooms[number % rooms.length]).emit("number", number);
  report("sent", "message", number);
});
