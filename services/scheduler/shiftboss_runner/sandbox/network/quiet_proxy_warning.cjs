// Given NODE_USE_ENV_PROXY, Node.js 22 prints a warning in every process, which fails any test that
// expects no output. Its --disable-warning would keep older versions from starting.
for (const print of process.listeners("warning")) {
  process.off("warning", print);
  process.on("warning", (warning) => warning.code === "UNDICI-EHPA" || print(warning));
}
