# shellcheck shell=sh disable=SC2034,SC2154
# Finds or receives the agent on the target, and becomes it. bootstrap.rs puts its settings in
# front and joins the lines into one, which must pass through any login shell within single
# quotes: so no single quote, exclamation mark or trailing comment. Every name has a prefix,
# since assigning to an exported variable would change the workload's environment. Nothing
# relies on /dev/null, which a chroot may lack.

prof_say() {
    echo "prof-bootstrap" "$@"
}

prof_has() {
    prof_ignored=$(type "$1" 2>&1)
}

prof_locate() {
    case $1 in
        /*) prof_dir=$1/prof-$prof_user ;;
        [~] | [~]/*) prof_dir=$HOME${1#?}/prof-$prof_user ;;
        *) prof_dir=$prof_start/$1/prof-$prof_user ;;
    esac
}

# All checks are made from inside the folder, and the agent is run from there, so that another
# user gains nothing by renaming the folder or one above it.
prof_enter() {
    prof_why="it is a symbolic link"
    [ -L "$prof_dir" ] && return 1
    prof_why="it belongs to another user"
    prof_ignored=$(cd "$prof_dir" 2>&1) && cd "$prof_dir" || return
    # shellcheck disable=SC3067
    [ -O . ] || return
    prof_why="other users may write to it"
    case $(ls -ld .) in
        d????-??-*) ;;
        *) return 1 ;;
    esac
}

prof_matches() {
    case $(md5sum "$1" 2>&1) in
        "$prof_sum"*) ;;
        *) return 1 ;;
    esac
}

prof_become_agent() {
    prof_say run "$prof_dir/$prof_name"
    unset OLDPWD
    PWD=$prof_start
    # The exec of bash would make the path absolute.
    # shellcheck disable=SC3028
    exec ${BASH:+env} "./$prof_name" --cwd "$prof_start"
}

prof_reuse() {
    prof_locate "$1"
    [ -f "$prof_dir/$prof_name" ] && prof_enter && prof_matches "$prof_name" &&
        prof_ignored=$("./$prof_name" --version 2>&1) && prof_become_agent
}

# Some builds of BusyBox have no head -c.
prof_take() {
    if [ "$(echo ab | head -c 1 2>&1)" = a ]; then
        head -c "$1"
    else
        dd bs=1 count="$1" 2>&-
    fi
}

# Takes all the bytes even if the disk fills up, so that the next place can be tried.
prof_receive() {
    trap "" XFSZ
    prof_take "$prof_size" | tee "$prof_part" | while [ "$(prof_take "$prof_step" | wc -c)" -gt 0 ]; do
        prof_say step >&3
    done
}

prof_install() {
    prof_why=$({ echo >"$prof_part" && chmod 700 "$prof_part"; } 2>&1) || return
    prof_why="programs may not run there (noexec)"
    prof_ignored=$("./$prof_part" 2>&1) || return
    prof_say push "$prof_dir"
    { prof_why=$(prof_receive 2>&1); } 3>&1
    prof_why=${prof_why:-the copy arrived damaged}
    [ "$(wc -c <"$prof_part")" -eq "$prof_size" ] || return
    if prof_has md5sum; then
        prof_matches "$prof_part" || return
    fi
    prof_why=$("./$prof_part" --version 2>&1) || {
        prof_say unfit "exit code $?" "$prof_why"
        rm -f "$prof_part"
        exit
    }
    prof_why=$(mv -f "$prof_part" "$prof_name" 2>&1) || return
    # The agents of other versions, unless they came today and may be about to start.
    prof_ignored=$(find . -maxdepth 1 -type f -name "*prof-agent-*" -mtime +0 -exec rm -f {} + 2>&1) || :
}

if [ -t 0 ] || [ -t 1 ]; then
    prof_say terminal
    exit
fi
[ -L /proc/self ] || {
    prof_say noproc
    exit
}
for prof_tool in uname ls mkdir chmod mv rm tee wc; do
    prof_has "$prof_tool" || {
        prof_say lacks "$prof_tool"
        exit
    }
done
prof_system=$(uname -sm)
prof_say system "$prof_system"
prof_choose "$prof_system" || exit
prof_start=$PWD
prof_user=$(id -u 2>&1) || prof_user=${USER:-user}
set -- /tmp /var/tmp ${HOME:+"$HOME/.cache"} /dev/shm ${XDG_RUNTIME_DIR:+"$XDG_RUNTIME_DIR"} /run
[ "${TMPDIR:-/tmp}" = /tmp ] || set -- "$TMPDIR" "$@"
if [ -n "$prof_place" ]; then
    [ -z "$prof_only" ] || set --
    set -- "$prof_place" "$@"
fi

# A copy anywhere spares the push, unless the user named a place.
for prof_base in "$@"; do
    [ -n "$prof_place" ] || prof_reuse "$prof_base"
done

for prof_base in "$@"; do
    prof_reuse "$prof_base"
    prof_why="there is no such folder"
    if [ -d "$prof_base" ] || [ "$prof_base" = "$prof_place" ] || [ "$prof_base" = "$HOME/.cache" ]; then
        # shellcheck disable=SC2174
        if prof_why=$(mkdir -p -m 700 "$prof_dir" 2>&1) && prof_enter; then
            prof_install && prof_become_agent
            prof_ignored=$({ rm -f "$prof_part" && rmdir "$prof_dir"; } 2>&1)
        fi
    fi
    prof_say tried "$prof_dir: ${prof_why##*: }"
done
prof_say nowhere
exit
