// Under the same load and the same fault, a framework with its default settings fares no worse through the proxy than on
// one Redis. Both run at once, so that they share the machine's luck.
//
// ONLY chooses faults and frameworks by name, as in ONLY="restart celery". The name "dead" is the test of dead shards.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, test } from "node:test";
import { FAULTS } from "./parity/faults.mjs";
import { Application, FRAMEWORKS, RULES } from "./parity/frameworks.mjs";
import { isInconclusive, shortfalls, summary, watch } from "./parity/outcome.mjs";
import { startPlain, startProxied } from "./parity/sites.mjs";

const DEAD = { name: "dead" };
const only = process.env.ONLY?.match(/\S+/g) ?? [];
const names = [...FAULTS, DEAD, ...FRAMEWORKS].map(({ name }) => name);
for (const name of only) assert.ok(names.includes(name), `ONLY takes these names: ${names.join(" ")}`);

function chosen(all) {
  const some = all.filter(({ name }) => only.includes(name));
  return some.length > 0 ? some : all;
}

/** Has the frameworks working on one Redis and through the proxy, for as long as `use` takes. */
async function withBothSides(frameworks, fault, use) {
  const sites = [await startPlain(fault), await startProxied(RULES, fault)];
  const sides = sites.map((site) => ({ site, applications: frameworks.map((framework) => new Application(framework, site)) }));
  const all = sides.flatMap(({ applications }) => applications);
  try {
    await Promise.all(all.map((application) => application.untilWorking()));
    return await Promise.all(sides.map(use));
  } finally {
    await Promise.all([...all, ...sites].map((it) => it.stop()));
  }
}

async function compare(frameworks, fault) {
  const [plain, proxied] = await withBothSides(frameworks, fault, async ({ site, applications }) => {
    const watchers = applications.map((application, at) => watch(application, frameworks[at], fault));
    await fault.strike?.(site);
    const outcomes = await Promise.all(watchers.map((outcome) => outcome()));
    if (site.proxy) {
      assert.ok(site.proxy.alive, site.proxy.log);
      assert.doesNotMatch(await site.servers[1].ask("KEYS", "*"), /celery|queue|bull|redisson/, "work has escaped the fault");
    }
    return outcomes;
  });
  return frameworks.map((framework, at) => ({ framework, plain: plain[at], proxied: proxied[at] }));
}

async function assertNoWorse(t, fault) {
  const trials = await compare(chosen(FRAMEWORKS), fault);
  const again = trials.filter(({ framework, plain, proxied }) => isInconclusive(proxied, plain, framework, fault));
  if (again.length > 0) trials.push(...(await compare(again.map(({ framework }) => framework), fault)));

  for (const framework of chosen(FRAMEWORKS)) {
    await t.test(framework.name, (t) => {
      const own = trials.filter((trial) => trial.framework === framework);
      for (const { plain, proxied } of own) t.diagnostic(`one Redis: ${summary(plain)}. The proxy: ${summary(proxied)}.`);
      const { plain, proxied } = own.at(-1);
      const worse = shortfalls(proxied, plain, framework, fault);
      if (!fault.crashes) assert.ok(plain.resumed, `there is nothing to compare with: ${JSON.stringify(plain, null, 2)}`);
      assert.ok(worse.length === 0, `worse in ${worse.join(", ")}: ${JSON.stringify({ plain, proxied }, null, 2)}`);
    });
  }
}

async function assertHealthGoesDown({ site, applications: [spring] }) {
  await Promise.all(site.servers.map((server) => server.stop()));
  // A check may have had its reply just before.
  await sleep(2000);
  const ups = spring.got("health").length;
  const wentUp = () => spring.got("health").length > ups;
  // Lettuce waits for a minute before it gives up.
  await spring.programs[0].until("a verdict", () => wentUp() || spring.said("error").includes("DOWN"));
  await sleep(2000);
  assert.ok(!wentUp(), `the health is UP ${site.name}`);
}

describe("the proxy is no worse than one Redis", { concurrency: true }, () => {
  const faults = chosen([...FAULTS, DEAD]);
  const spring = chosen(FRAMEWORKS).filter(({ name }) => name === "spring");

  describe("frameworks", { concurrency: false }, () => {
    for (const fault of faults.filter((fault) => fault !== DEAD)) test(fault.title, (t) => assertNoWorse(t, fault));
  });

  // This mostly waits, so it runs beside the others.
  if (faults.includes(DEAD) && spring.length > 0) {
    test("Spring Boot's health is DOWN when every shard is dead", () => withBothSides(spring, DEAD, assertHealthGoesDown));
  }
});
