// Calls the built Worker, and holds every reply against the OpenAPI file.
import { Ajv2020 } from "ajv/dist/2020.js";
import assert from "node:assert/strict";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { BUILT_WORKER, startWorker } from "../../scripts/workerd.mjs";
import { temporaryFolder } from "./support.mjs";

export const TOKEN = "a-token-for-tests";
export const openapi = JSON.parse(readFileSync("docs/openapi.json", "utf8"));
const ajv = new Ajv2020({ strict: false }).addSchema(openapi, "openapi");

/** The documented replies that no call has met yet. */
export const unmet = new Set(
  Object.entries(openapi.paths).flatMap(([path, methods]) =>
    Object.entries(methods).flatMap(([method, { responses }]) => Object.keys(responses).map((s) => `${method} ${path} ${s}`)),
  ),
);

function checkAgainstOpenapi(path, method, status, body) {
  const operations = openapi.paths[path];
  if (!operations) return;
  for (const name of status === 405 ? Object.keys(operations) : [method.toLowerCase()]) {
    const reply = operations[name].responses[status];
    assert.ok(reply, `${name} ${path} ${status} is not documented`);
    const place = reply.$ref ?? `#/paths/${path.replaceAll("/", "~1")}/${name}/responses/${status}`;
    const fits = ajv.getSchema(`openapi${place}/content/application~1json/schema`);
    assert.ok(fits(body), ajv.errorsText(fits.errors));
    unmet.delete(`${name} ${path} ${status}`);
  }
}

/** Starts the Worker for one test. It has the token unless the bindings say otherwise. */
export async function serve(t, bindings, options = {}) {
  const given = JSON.parse(JSON.stringify({ API_TOKEN: TOKEN, ...bindings }));
  const worker = await startWorker({ bindings: given, ...options });
  t.after(worker.stop);
  async function call(target, { token = TOKEN, method = "GET", headers, ...rest } = {}) {
    const url = new URL(target, worker.url);
    const authorization = token && { authorization: `Bearer ${token}` };
    const response = await fetch(url, { method, headers: { ...authorization, ...headers }, ...rest });
    const text = await response.text();
    const body = text ? JSON.parse(text) : undefined;
    assert.equal(response.headers.get("cache-control"), "no-store");
    if (body) checkAgainstOpenapi(url.pathname, method, response.status, body);
    return { status: response.status, headers: response.headers, body };
  }
  const post = (body, query = "", rest = {}) =>
    call(`/v1/route${query}`, { method: "POST", body: body.ids ? JSON.stringify(body) : body, duplex: "half", ...rest });
  return { ...worker, call, post };
}

/** The files of a Worker whose entry point is this source, which imports the built one from "./index.js". */
export function behind(source) {
  const folder = temporaryFolder();
  const files = ["outer.js", ...BUILT_WORKER].map((file) => join(folder, basename(file)));
  writeFileSync(files[0], source);
  BUILT_WORKER.forEach((file, index) => copyFileSync(file, files[index + 1]));
  return files;
}

export function assertFailure({ status, body }, expectedStatus, code, message = /./) {
  assert.deepEqual([status, body.code], [expectedStatus, code]);
  assert.match(body.error, message);
}
