# record TARGET NAME [FLAGS]: one run in $out/NAME. Only its raw record is kept; `ablate report` rebuilds the rest.
record() {
    local target=$1 folder=$out/$2
    shift 2
    "$python" -m study run --target "$target" --out "$folder" "$@"
    rm -r "$folder"/{figures,tables,report.html,attribution.json}
}
