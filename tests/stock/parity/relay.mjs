// A hosted Redis's endpoint: one address, which leads to the primary and cuts its connections at a failover.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";

export async function startRelay(target) {
  const callers = new Set();
  const server = createServer({ noDelay: true }, (caller) => {
    const primary = connect({ host: "127.0.0.1", port: Number(target), noDelay: true });
    callers.add(caller.on("close", () => callers.delete(caller)));
    pipeline(caller, primary, caller, () => [caller, primary].forEach((socket) => socket.destroy()));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const cut = () => callers.forEach((caller) => caller.destroy());
  return {
    port: server.address().port,
    switchTo: (port) => ((target = port), cut()),
    stop: () => (server.close(), cut()),
  };
}
