# Grades a pull request's src/ with the tests of its base branch. Copy to .github/workflows/, and set the repository
# variable CELLKEEP_URL to the git URL that you got cellkeep from.
name: grade
on: pull_request
permissions:
  contents: read
jobs:
  grade:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {path: solution, persist-credentials: false}
      - uses: actions/checkout@v4
        with: {path: base, ref: "${{ github.base_ref }}", persist-credentials: false}
      - name: Install cellkeep
        env: {URL: "${{ vars.CELLKEEP_URL }}"}
        run: |
          git clone --depth 1 "$URL" cellkeep
          cellkeep/.ci/install build
          python3 -m venv venv
          venv/bin/pip install ./cellkeep pytest
      - name: Allow user namespaces
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          venv/bin/cellkeep doctor
      - run: venv/bin/cellkeep test --solution solution/src --tests base/tests --venv venv --junit results.xml
