# shellcheck shell=sh
# Login shells reset PATH. Put the gate back in front.
case "${PATH-}" in
/opt/deny-gate/bin | /opt/deny-gate/bin:*) ;;
*) PATH="/opt/deny-gate/bin${PATH:+:$PATH}" ;;
esac
export PATH
