// Starts the Chromium that scripts/with-tools found, for the tests and the benchmarks.
import { chromium } from "playwright-core";

/** @type {() => Promise<import("playwright-core").Browser>} */
export const startChromium = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-background-networking", "--disable-component-update", "--disable-quic"],
  });
