# shellcheck shell=bash
# Appends a missing-tool record to $SANDBOX_TOOLGAP_FILE for each command that bash can't find.
# Login shells other than bash read this file too, so they must stop before its syntax.
[ -n "${BASH_VERSION-}" ] || return 0

# Sets REPLY to its argument as a JSON string. Text that isn't UTF-8 is taken as Latin-1.
__toolgap_quote() {
	local LC_ALL=C text=$1 byte i tail=$'[\x80-\xbf]' escape=$'[\x01-\x1f\x7f-\xff]'
	local utf8=$'^([\x01-\x7f]|[\xc2-\xdf]'$tail$'|(\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef]'$tail")$tail"
	utf8+=$'|(\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3]'"$tail)$tail$tail)*\$"
	if [[ $text =~ $utf8 ]]; then escape=$'[\x01-\x1f\x7f]'; fi
	REPLY=
	for ((i = 0; i < ${#text}; i++)); do
		byte=${text:i:1}
		# shellcheck disable=SC2053 # $escape is a pattern
		if [[ $byte == [\"\\] ]]; then
			byte=\\$byte
		elif [[ $byte == $escape ]]; then
			printf -v byte '\\u%04x' $(($(printf %d "'$byte") & 255))
		fi
		REPLY+=$byte
	done
	REPLY=\"$REPLY\"
}

# The record holds the command's name alone: an unknown program's arguments may be anything,
# credentials too. Bash runs this in a subshell, so nothing that it sets outlives it.
command_not_found_handle() {
	set +eux
	if [[ $- == *i* ]]; then
		printf '%s: %s: command not found\n' "${0##*/}" "$1" >&2
	else
		printf '%s: line %d: %s: command not found\n' "${BASH_SOURCE[1]:-$0}" "${BASH_LINENO[0]}" "$1" >&2
	fi
	# Opening a pipe that nobody reads would hang the shell.
	if [[ -n ${SANDBOX_TOOLGAP_FILE-} && ! -p $SANDBOX_TOOLGAP_FILE ]]; then
		local name now
		__toolgap_quote "${1:0:255}"
		name=$REPLY
		__toolgap_quote "$PWD"
		TZ=UTC printf -v now '%(%FT%TZ)T' -1
		printf '{"kind":"missing-tool","argv":[%s],"cwd":%s,"ts":"%s"}\n' "$name" "$REPLY" "$now" 2>/dev/null >>"$SANDBOX_TOOLGAP_FILE"
	fi
	return 127
}
