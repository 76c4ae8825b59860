# Stands where Ray's dashboard agent would.
exec sleep infinity
