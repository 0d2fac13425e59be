// The programs in ../frameworks, which take PORT and ID from the environment and work until they are killed.
//
// They number their work. "sent job 7" says that the framework has accepted it, and "got job 7" that it has arrived.
// "error" and a cause is what reached the application, and "overlap" is a lock with two holders.
import { globSync } from "node:fs";
import { resolve } from "node:path";
import { compileJava, Program } from "../deployment.mjs";

export const FOLDER = resolve("tests/stock/frameworks");

const java = await compileJava(globSync(`${FOLDER}/*.java`), process.env.FRAMEWORK_JARS);

/**
 * - `rule` keeps all its keys on one id. No rule can for Sidekiq, whose keys have no prefix, so it uses a pair port.
 * - `kinds` are the kinds of work that it reports.
 * - `inFlight` is how many of its commands one crash can catch.
 * - `impatient` says that its own timeout is no longer than the stalls, so that those can fail a command too.
 * - `calm` is how much work it does when there is no fault, if a rare loss needs more than the usual.
 */
export const FRAMEWORKS = [
  {
    name: "celery",
    rule: "celery:<id>:*",
    // By default there is a process for each core.
    commands: [["python3", "-Bm", "celery", "--app", "with_celery", "worker", "--concurrency", "2"], ["python3", "with_celery.py"]],
    kinds: ["job", "result"],
    inFlight: 2,
    calm: 2000,
  },
  {
    name: "sidekiq",
    pairPort: true,
    commands: [["sidekiq", "--require", "./with_sidekiq.rb"], ["ruby", "with_sidekiq.rb"]],
    kinds: ["job"],
    inFlight: 2,
    impatient: true,
  },
  { name: "bullmq", rule: "bull:<id>:*", commands: [["node", "bullmq.mjs"]], kinds: ["job", "result"], inFlight: 2 },
  { name: "socket.io", commands: [["node", "socket-io.mjs"]], kinds: ["message"], inFlight: 2 },
  {
    name: "redisson",
    // Its scripts also name keys such as redisson_lock__channel:{NAME}.
    rule: "*redisson:<id>:*",
    commands: [[...java, "WithRedisson"]],
    kinds: ["lock", "message"],
    inFlight: 4,
    impatient: true,
  },
  {
    name: "laravel",
    rule: "laravel:<id>:*",
    commands: [["php", "laravel/work.php"], ["php", "laravel/push.php"]],
    kinds: ["job"],
    inFlight: 2,
  },
  { name: "spring", commands: [[...java, "WithSpringBoot"]], kinds: ["health"], inFlight: 1 },
];

export const RULES = FRAMEWORKS.flatMap(({ rule }) => rule ?? []);

/** One framework at work on one site. */
export class Application {
  constructor(framework, site) {
    const env = { ...process.env, PORT: framework.pairPort ? site.pairPort : site.port, ID: site.id };
    this.kinds = framework.kinds;
    this.programs = framework.commands.map((command) => new Program(`${framework.name} ${site.name}`, command, { cwd: FOLDER, env }));
  }

  get alive() {
    return this.programs.every((program) => program.alive);
  }

  /** The rest of each line that starts with these words. */
  said(words) {
    const lines = this.programs.flatMap((program) => program.lines);
    return lines.filter((line) => line.startsWith(`${words} `)).map((line) => line.slice(words.length + 1));
  }

  sent(kind) {
    return this.said(`sent ${kind}`).map(Number);
  }

  got(kind) {
    return this.said(`got ${kind}`).map(Number);
  }

  /** The highest number so far of each kind. */
  progress() {
    return Object.fromEntries(this.kinds.map((kind) => [kind, Math.max(0, ...this.sent(kind), ...this.got(kind))]));
  }

  async untilWorking() {
    const working = () => this.kinds.every((kind) => this.got(kind).length >= 3);
    await Promise.all(this.programs.map((program) => program.until("its first work", working)));
  }

  stop() {
    return Promise.all(this.programs.map((program) => program.stop()));
  }
}
