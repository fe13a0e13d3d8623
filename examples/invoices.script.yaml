# Stands in for the model of invoices.yaml, so that it runs with no key:
#   callboard run examples/invoices.yaml --each examples/invoices --out invoices.csv --script examples/invoices.script.yaml
# A script reads no file, and each run starts at its top, so every row gets this answer.
replies:
  read:
    - { supplier: Scripted Café, date: "2026-11-03", total: 84.5, currency: EUR }
