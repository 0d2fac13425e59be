import { spawnSync } from "node:child_process";

/**
 * Runs a program. If it fails it has said why, so this process ends with the same status.
 * @param {string} program
 * @param {string[]} args
 */
export function run(program, ...args) {
  const { status, error } = spawnSync(program, args, { stdio: "inherit" });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}
