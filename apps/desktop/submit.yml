batch_connect:
  template: vnc
