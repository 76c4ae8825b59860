# Copy to .github/workflows of the repository that holds your values files, here under models/.
# A refused plan fails the check; the plans go to the run's summary. It needs no GPU and no cluster.
name: plan
on:
  pull_request:
    paths: ["models/*.yaml"]
permissions:
  contents: read
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          # Set this variable to the OWNER/NAME of your copy of Davit.
          repository: ${{ vars.DAVIT_REPOSITORY }}
          ref: v0.1.0
          path: .davit
      - run: pipx install ./.davit
      - name: Plan
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          status=0
          for file in models/*.yaml; do
            davit plan -f "$file" -o markdown >>"$GITHUB_STEP_SUMMARY" || status=1
          done
          exit "$status"
