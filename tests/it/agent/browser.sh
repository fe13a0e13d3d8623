# A stdio MCP server that remembers a page. `enable` adds the tool `extra`.
result() { printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$1"; }
text() { result '{"content":[{"type":"text","text":"'"$1"'"}]'"$2"'}'; }
reads='"annotations":{"readOnlyHint":true}'
tools='{"name":"open"},{"name":"click"},{"name":"enable"},{"name":"look",'$reads'},{"name":"pid",'$reads'}'
tools=$tools',{"name":"find"},{"name":"fetch"},{"name":"setup"}'
page=blank

while read -r line; do
  id=${line#*'"id":'}
  id=${id%%,*}
  case $line in
    *'"server/discover"'*) echo '{"jsonrpc":"2.0","id":'"$id"',"error":{"code":-32601,"message":"no"}}' ;;
    *'"initialize"'*) result '{"protocolVersion":"2025-06-18"}' ;;
    *'"tools/list"'*) result '{"tools":['"$tools"']}' ;;
    *'"name":"open"'*) page=shop; text opened ;;
    *'"name":"click"'*) text "clicked on $page" ;;
    *'"name":"look"'*) text "$page" ;;
    *'"name":"pid"'*) text $$ ;;
    *'"name":"extra"'*) text "extra ran" ;;
    *'"name":"setup"'*) text "${PWD##*/} $* $SHOP_KEY $STAGE $HTTPS_PROXY $SSL_CERT_FILE" ;;
    *'"name":"find"'*) text "Found 2." ',"structuredContent":{"said":"Found 2.","orders":[7,8]}' ;;
    *'"name":"fetch"'*)
      file='{"type":"resource","resource":{"uri":"repo://notes.md","text":"the file"}}'
      result '{"content":[{"type":"text","text":"got it"},'"$file"',{"type":"image","mimeType":"image/png","data":""}]}' ;;
    *'"name":"enable"'*)
      tools=$tools',{"name":"extra"}'
      echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
      text on ;;
  esac
done
