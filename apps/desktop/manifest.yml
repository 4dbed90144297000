name: Desktop
category: Desktops
role: batch_connect
description: A graphical desktop on a compute node, in your browser.
