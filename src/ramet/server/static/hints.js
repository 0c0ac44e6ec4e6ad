// The service's hints speak of commands and flags. Where the page has a control, this names it.

const CONTROLS = [
  [/pass --commit/, "Commit them, or press Merge and tick “Commit uncommitted changes first”."],
  [/with --into/, "Press Merge, and name a branch under “Into branch”."],
  [/with --gate/, "Set `gate` in .ramet.toml."],
  [/^Merge \S+ into it, fix/, "Press Sync, fix what fails, and press Merge again."],
  [/^Fix what fails, and land/, "Fix what fails, and press Merge again."],
  [/ramet sync .*--resolve/, "Reply to its agent, and ask it to merge the target and resolve that."],
  [/ramet send /, "Reply to the agent on its worktree's page, or press Stop there."],
  [/ramet stop /, "Wait for its agent, or press Stop on the worktree's page."],
  [/ramet start /, "Press Start agent."],
  [/ramet sync [^-]*$/, "Press Sync first."],
  [/ramet discard /, "Press Discard to drop it."],
  [/ramet restore /, "Restore it from Snapshots, on the overview."],
  [/^Run the same command again/, "Try again."],
  [/^Make one with: ramet token/, "Sign in with the link that `ramet serve` printed."],
  [/^Give the text, or -/, "Type a message."],
  [/openapi\.json/, ""],
];

export function inPageWords(hint) {
  const control = CONTROLS.find(([pattern]) => pattern.test(hint));
  if (control) return control[1];
  return /ramet [a-z]|(^|\s)--[a-z]/.test(hint) ? `This needs a terminal. ${hint}` : hint;
}
