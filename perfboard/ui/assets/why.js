// The next page of a listing is read from its top.
addEventListener("click", (event) => event.target.closest?.(".listings .pager a")?.closest(".listings").scrollIntoView());
