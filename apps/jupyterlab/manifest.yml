name: JupyterLab
category: Notebooks
role: batch_connect
description: Notebooks, an editor and terminals on a compute node.
connect: /node/{host}/{port}/lab?token={password}
