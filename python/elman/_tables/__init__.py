"""From a table to arrays, and from a model's outputs back to a table.

    reading   a file -> a `Table` of `Column`s, as typed
    numbers, times, categories   a column -> values
    series    the rows in order of group and time
    fitting   a table -> the `Rules` that make features and targets of it
    prepare, predict   the two commands

Only `commands` and `folder` can be imported without pandas.
"""
