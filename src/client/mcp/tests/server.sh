# A legacy stdio server for the tests. Its first argument says how it misbehaves.
mode=$1
[ "$mode" = broken ] && { echo "bad key $KEY$STAGE" >&2; exit 3; }
[ "$mode" = stubborn ] && trap '' TERM

result() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$1" "$2"; }
text() { result "$1" '{"content":[{"type":"text","text":"'"$2"'"}]}'; }

echo 'A banner that does not belong here'
while read -r line; do
  id=${line#*'"id":'}
  id=${id%%,*}
  case $line in
    *'"server/discover"'*)
      case $mode in
        strict) exit 1 ;;
        silent) ;;
        *) echo '{"jsonrpc":"2.0","id":'"$id"',"error":{"code":-32601,"message":"unknown"}}' ;;
      esac ;;
    *'"initialize"'*) result "$id" '{"protocolVersion":"2025-06-18"}' ;;
    *'"ping"'*) result "$id" '{}' ;;
    *'"notifications/cancelled"'*) cancelled=yes ;;
    *'"name":"cancelled"'*) text "$id" "$cancelled" ;;
    *'"name":"pid"'*) text "$id" $$ ;;
    *'"name":"env"'*'"_meta"'*) text "$id" "$2|$KEY$STAGE|${CARGO_MANIFEST_DIR-unset}|${PATH:+path}" ;;
    *'"name":"hold"'*) held=$id ;;
    *'"name":"release"'*) text "$id" released; text "$held" held ;;
    *'"name":"noisy"'*) yes noise | head -n 50000 >&2; text "$id" done ;;
    *'"name":"chatty"'*) printf 'd\351marr\351\ngot %s\nLoading...' "$line"; text "$id" 'half \ud83d' ;;
    *'"name":"spawn"'*) sleep 120 & text "$id" $! ;;
    *'"name":"crash"'*) echo "dying with $KEY$STAGE" >&2; exit 7 ;;
    *'"name":"garble"'*) echo '{"jsonrpc":"2.0","id":'"$id"',"error":7}' ;;
    *'"name":"flood"'*) yes | tr -d '\n' ;;
    *'"name":"wedge"'*) sleep 120 ;;
  esac
done
[ "$mode" = stubborn ] && sleep 120
