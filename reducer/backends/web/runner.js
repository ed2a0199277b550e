// Run a model on onnxruntime-web. A worker of onnx-reduce and repro.html both use this.
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const gpu = { device: null, shaders: [], faults: [] };
let ort, session;

// WebGPU throws nothing for a shader that does not compile or for a lost device, and the outputs are then zeros.
function watchGpu() {
  const createShader = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function (descriptor) {
    if (gpu.device !== this) {
      gpu.device = this;
      this.lost.then((info) => info.reason === "destroyed" || gpu.faults.unshift(`The WebGPU device is lost: ${info.message}`));
      this.addEventListener("uncapturederror", (event) => gpu.faults.push(`WebGPU rejects a call: ${event.error.message}`));
    }
    const shader = createShader.call(this, descriptor);
    gpu.shaders.push([descriptor.label, shader.getCompilationInfo()]);
    return shader;
  };
}

async function throwGpuFault() {
  await gpu.device?.queue.onSubmittedWorkDone().catch(() => {});
  const shaders = gpu.shaders.splice(0), faults = gpu.faults.splice(0);
  for (const [label, info] of shaders) {
    const error = (await info).messages.find((message) => message.type === "error");
    if (error) throw new Error(`The shader of ${label || "a kernel"} does not compile: ${error.message}`);
  }
  if (faults.length) throw new Error(faults[0]);
}

async function start(folder, file) {
  if (self.GPUDevice) watchGpu();
  ort = await import(folder + file);
  ort.env.wasm.wasmPaths = folder;
}

async function load(model, options) {
  await session?.release();
  session = null;
  session = await ort.InferenceSession.create(model, options);
  await throwGpuFault();
}

// A tensor is {type, shape} with `bytes`, or with `strings`.
async function run(inputs) {
  const feeds = {}, outputs = {};
  for (const [name, { type, shape, bytes, strings }] of Object.entries(inputs)) {
    feeds[name] = new ort.Tensor(type, strings ?? new ARRAYS[type](bytes.slice().buffer), shape);
  }
  const results = await session.run(feeds);
  await throwGpuFault();
  for (const [name, { type, dims, data }] of Object.entries(results)) {
    const values = type === "string" ? { strings: data } : { bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
    outputs[name] = { type, shape: dims, ...values };
  }
  return outputs;
}
