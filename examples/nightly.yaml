# Reads a repository's manual every night, and mends what is wrong in it once you have approved.
# It spends at most $2 a day, and nothing on a night when the files are as they were.
workflowId: nightly
schedule:
  cron: "30 2 * * *"
  timezone: Europe/Berlin
  skipIfUnchanged: { atLeastEvery: 7days }
type: AGENT
config:
  provider: anthropic
  model: claude-sonnet-5-5
  prompt: >
    Read the README and the manual in ${env.REPOSITORY}, and check them against the code.
    Mend each statement that is wrong with edit_file. End with a list of what you changed.
  maxRounds: 60
  budget: { maxCost: 2, per: day, timezone: Europe/Berlin }
  servers:
    files:
      command: mcp-server-filesystem
      args: ["${env.REPOSITORY}"]
      requireApproval:
        - { tool: "*", when: "!readOnly" }
