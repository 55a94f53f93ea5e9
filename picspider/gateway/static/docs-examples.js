// The worked examples of the API page. A step is what it does, and the command that does it.

import { address } from "./gateway.js";

const batch = address("batches/autumn");

export const EXAMPLES = {
  "a-batch": {
    title: "A batch, from a list to an archive",
    steps: [
      ["Write a list. Any spreadsheet with a column of links will do.", `printf 'sku,url\\nA-1,https://example.org/a.jpg\\n' > list.csv`],
      ["See how it is understood. This queues nothing.", `curl ${batch}/list -F file=@list.csv -F bucket=autumn -F preview=1`],
      ["Queue its rows, and say that no more are coming.", `curl ${batch}/list -F file=@list.csv -F bucket=autumn -F close=1`],
      ["Ask until its `state` is `done`.", `curl ${batch}`],
      ["Take the pictures, named from a column.", `curl -G ${batch}/pictures.zip --data-urlencode 'name={sku}_{n}.{ext}' -o autumn.zip`],
      ["Take the rows that failed, to mend and send again.", `curl ${batch}/failures.csv -o failures.csv`],
    ],
  },
  "a-page": {
    title: "From a page to its pictures",
    steps: [
      [
        "Queue the page. Its main pictures become tasks of the same batch.",
        `curl ${address("queues/html")} -d '{"url": "https://example.org/shoe", "bucket": "shoes", "engine": "auto", "pictures": {"main": true}}'`,
      ],
      ["Ask until nothing is `pending`.", `curl ${address("batches/shoes")}`],
      ["Read the records: the page's, and one for each picture.", `curl ${address("batches/shoes/records")}`],
      ["Take the pictures.", `curl ${address("batches/shoes/pictures.zip")} -o shoes.zip`],
    ],
  },
};
