# A stdio MCP server. `greet` asks the user for a name, and `show` gives its argument and $TOKEN.
result() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$1" "$2"; }
text() { result "$1" '{"content":[{"type":"text","text":"'"$2"'"}]}'; }
form='{"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}'

while read -r line; do
  id=${line#*'"id":'}
  id=${id%%,*}
  case $line in
    *'"server/discover"'*) echo '{"jsonrpc":"2.0","id":'"$id"',"error":{"code":-32601,"message":"no"}}' ;;
    *'"initialize"'*) result "$id" '{"protocolVersion":"2025-06-18"}' ;;
    *'"tools/list"'*) result "$id" '{"tools":[{"name":"greet"},{"name":"show"}]}' ;;
    *'"name":"show"'*) text "$id" "$1 ${#TOKEN}" ;;
    *'"name":"greet"'*)
      call=$id
      echo '{"jsonrpc":"2.0","id":"q","method":"elicitation/create","params":{"message":"Who?","requestedSchema":'"$form"'}}' ;;
    *'"action":"accept"'*)
      name=${line#*'"name":"'}
      text "$call" "Hello, ${name%%'"'*}" ;;
  esac
done
