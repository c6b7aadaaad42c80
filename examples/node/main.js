// A binding for Node.js, whose destructor is JavaScript. Run it with `npm install && node --expose-gc main.js`.
"use strict";

const { once } = require("node:events");
const { setImmediate } = require("node:timers/promises");
const { Worker, isMainThread, parentPort } = require("node:worker_threads");
const koffi = require("koffi");

const RELEASE_THIS_THREAD = 2;
const SHUTDOWN_ABANDON = 0;
const libc = koffi.load("libc.so.6");
const malloc = libc.func("void *malloc(size_t)");
const free = libc.func("void free(void *)");
const library = koffi.load("libcukeep.so.1");
const lastError = library.func("const char *cukeep_last_error()");
const drop = library.func("int32_t cukeep_drop(uint64_t)");

function checked(declaration) {
  const call = library.func(`int32_t cukeep_${declaration}`);
  return (...parameters) => {
    if (call(...parameters) !== 0) throw new Error(lastError());
  };
}

const runtimeCreate = checked("runtime_create(const char *, uint32_t, uint64_t *)");
const runtimeShutdown = checked("runtime_shutdown(uint64_t, uint32_t)");
const adopt = checked("handle_adopt(uint64_t, void *, void *, uint32_t, uint64_t *)");
const native = checked("handle_native(uint64_t, _Out_ void **)");
const destroy = checked("destroy(uint64_t)");
const flush = checked("flush()");

// An id needs all 64 bits, so it is a BigInt and never a Number.
function create(call, ...parameters) {
  const out = new BigUint64Array(1);
  call(...parameters, out);
  return out[0];
}

// Each worker loads this file anew, and so has a runtime of its own.
const runtime = create(runtimeCreate, "node", 0);
process.on("exit", () => runtimeShutdown(runtime, SHUTDOWN_ABANDON));

let freed = 0;
const destructor = koffi.register((pointer) => {
  free(pointer);
  freed++;
}, koffi.pointer(koffi.proto("void Destructor(void *)")));
const finalizers = new FinalizationRegistry(drop);

class Session {
  #id;

  constructor() {
    const pointer = malloc(4);
    try {
      // JavaScript runs only on its own thread, which may end without notice.
      this.#id = create(adopt, runtime, pointer, destructor, RELEASE_THIS_THREAD);
    } catch (refusal) {
      free(pointer); // it is still ours
      throw refusal;
    }
    finalizers.register(this, this.#id, this);
  }

  set(value) {
    const out = [null];
    native(this.#id, out);
    koffi.encode(out[0], "int32_t", value);
  }

  close() {
    if (finalizers.unregister(this)) destroy(this.#id);
  }

  // Gives the id to the caller, who may send it to another thread.
  transfer() {
    finalizers.unregister(this);
    return this.#id;
  }
}

function churn() {
  for (let i = 0; i < 10_000; i++) new Session().set(i);
}

async function main() {
  churn();
  while (freed < 10_000) {
    gc();
    await setImmediate(); // finalizers run between tasks
    flush();
  }
  console.log(`the collector freed ${freed} sessions`);

  const closed = new Session();
  closed.close();
  try {
    closed.set(1);
  } catch (refusal) {
    console.log(refusal.message);
  }

  // A worker is terminated with live sessions, one of which outlives it. Then the process exits with a live one.
  const worker = new Worker(__filename);
  const [orphan] = await once(worker, "message");
  await worker.terminate();
  drop(orphan);
  flush();
  globalThis.kept = new Session();
}

if (isMainThread) {
  main();
} else {
  globalThis.kept = new Session();
  setInterval(() => {
    churn();
    gc();
    parentPort.postMessage(new Session().transfer());
  });
}
