// Answer the calls of one Python process. A message is the length of its JSON, that JSON, and the tensors' bytes.
const lines = [];
for (const level of ["debug", "log", "info", "warn", "error"]) console[level] = (...parts) => lines.push(parts.join(" "));

function unpack(buffer) {
  let at = 4 + new DataView(buffer).getUint32(0, true);
  const message = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, at - 4)));
  for (const [, tensor] of message.tensors) {
    if (!tensor.strings) tensor.bytes = new Uint8Array(buffer, (at += tensor.length) - tensor.length, tensor.length);
  }
  return { ...message, tensors: Object.fromEntries(message.tensors) };
}

function pack(message) {
  const parts = [];
  for (const [, tensor] of message.tensors ?? []) {
    if (tensor.bytes) tensor.length = parts[parts.push(tensor.bytes.slice()) - 1].length;
    delete tensor.bytes;
  }
  const head = new TextEncoder().encode(JSON.stringify(message));
  return new Blob([new Uint32Array([head.length]), head, ...parts]);
}

async function describe() {
  const adapter = await navigator.gpu?.requestAdapter(), info = adapter?.info ?? {};
  const known = await navigator.userAgentData?.getHighEntropyValues(["fullVersionList"]);
  const brand = known?.fullVersionList.filter((each) => !/not.*brand/i.test(each.brand)).at(-1);
  return {
    release: ort.env.versions.web,
    browser: brand ? `${brand.brand} ${brand.version}` : navigator.userAgent,
    adapter: adapter ? [info.vendor, info.architecture, info.description].filter(Boolean).join(" ") || "unnamed" : "",
    fp16: Boolean(adapter?.features.has("shader-f16")),
  };
}

async function answer(call) {
  if (!ort) await start(new URL("ort/", location.href).href, call.file);
  if (call.action === "describe") return { found: await describe() };
  if (call.action === "run") return { tensors: Object.entries(await run(call.tensors)) };
  await load(call.tensors.model.bytes, call.options);
  return {};
}

onmessage = async ({ data: number }) => {
  const call = unpack(await (await fetch(`call/${number}`)).arrayBuffer());
  const result = await answer(call).catch((error) => ({ error: `${error?.message ?? error}`, type: error?.name ?? "" }));
  await fetch(`answer/${number}`, { method: "POST", body: pack({ ...result, log: lines.splice(0) }) });
};
