// What happens to a site's primary. Each `strike` returns once a primary serves again.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../../js/support.mjs";

// TIME stands still within a script, but the statistics of the commands that it calls do not.
const SLOW_SCRIPT = `
  redis.call('SET', KEYS[1], string.rep('x', 2000))
  repeat redis.call('LCS', KEYS[1], KEYS[1], 'LEN')
  until tonumber(redis.call('INFO', 'commandstats'):match('cmdstat_lcs:calls=%d+,usec=(%d+)')) > 4.5e6`;

/** It comes by the frameworks' way, so the proxy has it on a connection that they share. */
async function runSlowScript({ primary, pairPort }) {
  await run("redis-cli", ["-h", "127.0.0.1", "-p", pairPort, "EVAL", SLOW_SCRIPT, "1", "slow"]);
  assert.match(await primary.ask("INFO", "commandstats"), /cmdstat_lcs/);
}

async function pause({ primary }) {
  primary.child.kill("SIGSTOP");
  await sleep(5000);
  primary.child.kill("SIGCONT");
}

async function restart(site) {
  site.primary.child.kill("SIGTERM");
  await site.primary.ended;
  await sleep(3000);
  await site.startPrimary(site.primary);
}

async function failOver({ primary, sentinel, relay }) {
  await primary.stop();
  const promoted = await sentinel.until("it promotes a replica", async () => {
    const [, port] = (await sentinel.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")).split("\n");
    return port !== primary.port && port;
  });
  relay?.switchTo(promoted);
}

/** A fault that `stalls` keeps the server's connections, and one that `crashes` ends them. */
export const FAULTS = [
  { name: "calm", title: "with no fault" },
  { name: "script", title: "through a script of 4.5 s", stalls: true, strike: runSlowScript },
  { name: "pause", title: "through a pause of 5 s", stalls: true, strike: pause },
  { name: "restart", title: "through a restart of 3 s", crashes: true, strike: restart },
  { name: "failover", title: "through a Sentinel failover of 5 s", crashes: true, sentinel: true, strike: failOver },
];
