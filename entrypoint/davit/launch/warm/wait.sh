# What a client becomes once its process ($1) is forked: a shell takes a thirtieth of the memory.
# It passes signals on, and ends with the status that the warm parent writes to its input.
signals="TERM INT HUP USR1 USR2"
for name in $signals; do
  trap "interrupted=1; kill -s $name $1" "$name"
done
while interrupted=; ! read -r status; do
  if [ -z "$interrupted" ]; then # the parent is gone, and nothing else could report the end
    kill -s KILL -- "-$1"
    status=-9
    break
  fi
done
if [ "$status" -lt 0 ]; then
  trap - $signals
  kill "$status" $$
  status=1
fi
exit "$status"
