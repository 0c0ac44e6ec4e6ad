"""`ramet shell-init`."""

import click

from ramet.cli.invocation import Invocation, command

# `_ramet_leave` takes the variables back once a plain `cd` has left where `ramet cd` went.
_POSIX_FUNCTIONS = """\
ramet() {
  case "${1-}: $* " in
    cd:*" -h "* | cd:*" --help "* | cd:*" --json "*) command ramet "$@" ;;
    cd:*)
      local ramet_code
      shift
      ramet_code="$(command ramet cd --shell bash "$@")" || return
      _ramet_place=
      eval "$ramet_code" && _ramet_place="${RAMET_APPLIED:+$PWD}" ;;
    *) command ramet "$@" ;;
  esac
}
_ramet_leave() {
  local ramet_status=$?
  if [ -n "${_ramet_place-}" ]; then
    case "$PWD/" in
      "$_ramet_place"/*) ;;
      *) _ramet_place=; eval "$(command ramet env --leave)" ;;
    esac
  fi
  return $ramet_status
}
"""
_FUNCTIONS = {
    "bash": _POSIX_FUNCTIONS
    + """\
case "${PROMPT_COMMAND-}" in
  *_ramet_leave*) ;;
  *) PROMPT_COMMAND="_ramet_leave${PROMPT_COMMAND:+;$PROMPT_COMMAND}" ;;
esac
""",
    "zsh": _POSIX_FUNCTIONS
    + """\
_ramet_chpwd() { _ramet_leave || true; }
autoload -Uz add-zsh-hook && add-zsh-hook chpwd _ramet_chpwd
""",
    "fish": """\
function ramet
  if test "$argv[1]" = cd; and not string match -qr -- '^(-h|--help|--json)$' $argv
    set -l code (command ramet cd --shell fish $argv[2..-1]); or return
    set -g _ramet_place
    printf '%s\\n' $code | source; or return
    if set -q RAMET_APPLIED
      set -g _ramet_place $PWD
    end
  else
    command ramet $argv
  end
end
function _ramet_leave --on-variable PWD
  test -n "$_ramet_place"; or return 0
  if test (string sub -l (string length -- "$_ramet_place/") -- "$PWD/") != "$_ramet_place/"
    set -g _ramet_place
    command ramet env --leave --shell fish | source
  end
end
""",
}
# Click's own script needs bash 4.4, and macOS has 3.2, which lacks `compopt` and `-o nosort`. Where
# Ramet has nothing to offer, as for a path, `-o default` lets bash complete file names.
_BASH_COMPLETION = """\
_ramet_completion() {
  local IFS=$'\\n' answers answer
  answers=$(env COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD="$COMP_CWORD" \\
    _RAMET_COMPLETE=bash_complete ramet)
  COMPREPLY=()
  while read -r answer; do
    case $answer in plain,*) COMPREPLY+=("${answer#plain,}") ;; esac
  done <<< "$answers"
}
complete -o default -F _ramet_completion ramet
"""
_ZSH_COMPLETION_SYSTEM = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }\n"


@command(
    "shell-init",
    'eval "$(ramet shell-init bash)"    # in ~/.bashrc; the same for zsh',
    "ramet shell-init fish | source     # in ~/.config/fish/config.fish",
    has_result=False,
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def shell_init(call: Invocation, shell: str) -> None:
    """Print the shell code for `ramet cd` and for completion."""
    from click.shell_completion import get_completion_class

    completion = get_completion_class(shell)
    assert completion
    root = click.get_current_context().find_root().command
    script = _BASH_COMPLETION
    if shell != "bash":
        script = completion(root, {}, "ramet", "_RAMET_COMPLETE").source()
    call.result(None, _FUNCTIONS[shell] + _ZSH_COMPLETION_SYSTEM * (shell == "zsh") + script)
