// pupt components that leave the work to `ramet prompt`.

const FLAGS = {
  mode: "--mode",
  onComplete: "--on-complete",
  worktreeDir: "--worktree-dir",
  branchPrefix: "--branch-prefix",
  commands: "--commands",
  promptName: "--prompt-name",
  olderThan: "--older-than",
};

function unavailable(props, reason) {
  if (props.mode !== "always") return "";
  return `**Warning:** Git worktrees were requested, but ${reason}. Continue without worktree isolation.\n`;
}

async function render(name, props, context) {
  if (props.mode === "never") return "";
  // A page or a web worker. Bundlers may supply a `process`, but not one with a Node version.
  if (!globalThis.process?.versions?.node) return unavailable(props, "git cannot run in a browser");

  // Named through a variable, so that a bundler for the browser does not try to resolve it.
  const childProcess = "node:child_process";
  const { execFile } = await import(/* @vite-ignore */ /* webpackIgnore: true */ childProcess);
  const program = process.env.RAMET_BIN || "ramet";
  const args = ["prompt", `--component=${name}`, `--path=${context?.env?.runtime?.cwd || "."}`];
  for (const [prop, flag] of Object.entries(FLAGS)) {
    if (props[prop] != null) args.push(`${flag}=${props[prop]}`);
  }
  return new Promise((resolve, reject) => {
    execFile(program, args, { maxBuffer: 1 << 24 }, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      if (error.code !== "ENOENT") return reject(new Error(stderr.trim() || error.message));
      console.warn(`<${name}> needs the ramet command. Put it on PATH, or set RAMET_BIN.`);
      resolve(unavailable(props, "the ramet command is not installed"));
    });
  });
}

async function withChildren(name, props, context) {
  const text = await render(name, props ?? {}, context);
  const children = [props?.children ?? []].flat();
  return children.length ? [text, ...children] : text;
}

export async function GitWorktree(props, context) {
  return withChildren("GitWorktree", props, context);
}

export async function GitWorktreeCleanup(props, context) {
  return withChildren("GitWorktreeCleanup", props, context);
}

export async function GitWorktreeDiff(props, context) {
  return withChildren("GitWorktreeDiff", props, context);
}
