vars:
  lake: "{{ env.FLIGHTS_LAKE }}"
schedule: {cron: "30 2 * * *", timezone: America/New_York}
run:
  overridable: [vars.late_after, cluster.gpus]
